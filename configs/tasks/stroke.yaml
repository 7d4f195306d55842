# Ischaemic stroke: the ICD-10 codes of the paper's Table S4, then their counterparts in ICD-9 and SNOMED CT.
codes:
  - ICD10CM/I63*
  - ICD10/I63*
  - DIAGNOSIS//ICD//10//I63*
  - ICD9CM/43[34].?1
  - DIAGNOSIS//ICD//9//43[34]?1
  - SNOMED/432504007
mapped: true
