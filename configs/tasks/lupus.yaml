# Systemic lupus erythematosus, as in Table S4 of the paper.
codes:
  - ICD10CM/M32*
  - ICD10/M32*
  - DIAGNOSIS//ICD//10//M32*
