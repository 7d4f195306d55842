# The first radiology report to find it (Appendix J.4), in data from `motor notes findings --add-to`.
codes: [FINDING/Fracture]
