# motor notes label NOTES codes.parquet --task top_50_codes --data DATA
# The diagnoses of each note's visit: the 50 that most train notes have. A note with none of them stays.
codes: ["ICD9CM/*", "ICD10CM/*", "ICD10/*", "DIAGNOSIS//*"]
most_frequent: 50
