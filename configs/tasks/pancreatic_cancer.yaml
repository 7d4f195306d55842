# Pancreatic cancer, as in Table S4 of the paper.
codes:
  - ICD10CM/C25*
  - ICD10/C25*
  - DIAGNOSIS//ICD//10//C25*
