# Phrases for chest radiograph reports in English. To change them, copy this file and pass it with --phrases.
#
# Case does not matter. In a phrase, `a|b` is either word, `word*` is any word that starts so, and `...` is up to
# six words. Where cues overlap, the one that starts first counts, and then the one of most words.

findings:
  Atelectasis:
    - atelecta*
    - lobe|lobar|lung|partial collapse
    - collapse of ... lobe|lung
  Cardiomegaly:
    - cardiomegaly
    - heart|cardiac ... enlarged|enlargement
    - heart is|appears|remains large
    - heart is|appears|remains slightly|mildly|moderately|very large
    - heart size is|appears|remains large|increased|borderline
    - heart size is|appears|remains slightly|mildly|moderately large|increased
    - borderline|increased heart|cardiac size
    - increase in heart size
    - enlarged|large heart|cardiac
    - enlargement of ... heart|cardiac
  Consolidation:
    - consolidat*
  Edema:
    - edema|oedema
  Enlarged Cardiomediastinum:
    - mediastin*|cardiomediastin* ... widened|widening|enlarged|enlargement
    - wide|widened|enlarged mediastin*|cardiomediastin*
    - widening|enlargement of ... mediastin*|cardiomediastin*
  Fracture:
    - fractur*|fx
  Lung Lesion:
    - nodule|nodules|mass|masses|masslike|fibronodular|reticulonodular
    - lung|pulmonary|cavitary lesion*|neoplasm*|tumor*|tumour*|metasta*
  Lung Opacity:
    - opaci*|infiltrat*|haziness
    - airspace disease|process
    - air space disease|process
  Pleural Effusion:
    - effusion*|hydrothorax|hemothorax|haemothorax|hydropneumothorax
    - pleural fluid
  Pleural Other:
    - pleural thickening|scar*|plaque*|calcification*
    - fibrothorax
  Pneumonia:
    - pneumonia*|bronchopneumonia
  Pneumothorax:
    - pneumothora*|hydropneumothorax|ptx
  Support Devices:
    - catheter*|tube|tubes|picc|stent|stents|pacemaker|pacer|defibrillator|aicd|icd|portacath*|mediport
    - device|devices|stimulator|neurostimulator|generator|tracheostomy
    - monitor|monitoring|pacing|overlying leads
    - tip ... svc|cavoatrial|caval|cava
    - central|venous|subclavian|jugular|arterial line|lines
    - chest|infusion|venous port
    - prosthetic|artificial ... valve
    - valve prosthesis|replacement

# These hold a finding's word, and mean something else.
other_meanings:
  - pericardial|joint|knee effusion*
  - tissue|subcutaneous|leg|extremity edema|oedema
  - mass effect
  - catheter|lead|wire fractur*
  - fractured ... lead|leads|wire|wires|catheter
  - breast|thyroid|abdominal|neck mass|masses|nodule|nodules

# With one of these inside it, a finding's phrase is about something else.
other_subjects:
  - with|but|aorta|aortic|hilum|hila|hilar|artery|arteries|thyroid

# A heading is followed by a colon. Whatever is under one that asks is only asked about.
headings:
  asking:
    - indication|indications|history|question|reason|information
    - reason for exam|examination|study
    - reason for this exam|examination|study
    - underlying medical condition
  answering:
    - finding|findings|impression|impressions|conclusion|conclusions|report|result|results
    - comparison|comparisons|technique|summary|addendum

# Cues that bear on the findings after them in a clause.
before:
  asked:
    - evaluate|evaluation|eval|assess|assessment|screening|check for
    - rule out
    - r/o
    - query
  hypothetical:
    - if|should
    - if there is|are|remains
    - could|may|might|can obscure|hide
    - risk of|for
    - to exclude|detect
    - watch|monitor for
  resolved:
    - resolution|clearing|removal|history of
    - resolved|removed|hx
  negated:
    - "no"
    - not|without|neither|nor|absent
    - free|clear|absence of
    - negative for
  uncertain:
    - possible|possibly|probable|probably|likely|may|might|could|questionable|equivocal|presumed|presumably
    - suspect*|suggest*|favor*|favour*|versus|vs|differential
    - suspicious|concerning|worrisome|concern|suspicion for|of
    - question|possibility of
    - question
    - cannot|can't exclude
    - cannot|can't rule out
    - cannot|can't entirely|completely exclude
    - difficult to exclude
    - difficult to completely|entirely exclude
    - not exclude

# Cues that bear on the findings before them.
after:
  hypothetical:
    - may|might not be demonstrated|seen|visible|evident|detected
    - can|may be occult|missed|obscured
  resolved:
    - is|are|has|have ... resolved|cleared
    - been|was|were removed
    - no longer seen|visible|present|evident|identified
  negated:
    - is|are absent
    - not seen|visible|present|evident|identified|visualized|demonstrated|appreciated|detected
    - not definitely|clearly|well seen|identified|visualized
    - ruled out
  uncertain:
    - cannot|can't ... excluded
    - cannot|can't ... ruled out
    - not excluded
    - not entirely|completely|be excluded
    - is|are possible|suspected|likely|probable|questioned|favored|unlikely
    - is|are also|a possible|possibility
    - versus|vs

# These hold a cue's word, and are no cue.
false_cues:
  - no|without change|changes|increase|decrease|improvement
  - no|without significant|interval|appreciable change|changes|increase|decrease|improvement
  - no|without significant interval change|changes
  - not changed|increased|decreased|improved|only
  - not significantly|appreciably changed|increased|decreased|improved
  - partial|incomplete|near resolution|clearing of
  - near|nearly|almost complete resolution|clearing of
  - partially|nearly|almost|incompletely|mostly|not resolved|cleared
  - is|are|has|have partially|nearly|almost|incompletely|mostly|not resolved|cleared
  - is|are|has|have nearly|almost|not completely|fully|yet resolved|cleared

# No cue reaches across one of these.
stops:
  - but|however|although|though|except|whereas|which
  - aside|apart from
  - other than
  - there is|are|has|remains
  - ", stable|unchanged|persistent|mild|moderate|small|with"
  - with stable|unchanged|persistent|residual|new
  - and stable|unchanged|persistent|placement|new
