# Ischaemic stroke, as in Table S4 of the paper.
codes:
  - ICD10CM/I63*
  - ICD10/I63*
  - DIAGNOSIS//ICD//10//I63*
