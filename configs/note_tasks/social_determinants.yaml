# motor notes label NOTES social.parquet --task social_determinants
# Five social determinants of health. The labels are your own: NOTES has a yes/no column for each.
columns: [smoking, illicit_drug_use, housing, sexuality_documented, sexual_history_documented]
