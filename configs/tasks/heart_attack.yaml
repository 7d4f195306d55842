# Heart attack, as in Table S4 of the paper.
codes:
  - ICD10CM/I21*
  - ICD10/I21*
  - DIAGNOSIS//ICD//10//I21*
