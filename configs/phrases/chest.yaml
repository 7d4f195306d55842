# Phrases for chest radiograph reports in English. To change them, copy this file and pass it with --phrases.
#
# Case does not matter. In a phrase, `a|b` is either word, `word*` is any word that starts so, and `...` is up to
# six words. Where cues overlap, the one that starts first counts, and then the one of most words.
# `not` is also the end of a contraction, as in `isn't`.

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
    - ett|ngt|ogt|cvc|cvl|iabp|lvad|dobhoff|dobbhoff|pigtail
    - swan ganz
    - ivc|cava|caval filter
    - pleural|mediastinal|chest drain|drains
    - monitor|monitoring|pacing|overlying leads
    - tip ... svc|cavoatrial|caval|cava
    - central|venous|subclavian|jugular|ij|arterial line|lines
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
  - prior|previous|remote|past|childhood pneumonia
  - from|after|to prior|previous|remote|past effusion|effusions|pneumothorax

# With one of these inside it, a finding's phrase is about something else.
other_subjects:
  - with|but|aorta|aortic|hilum|hila|hilar|artery|arteries|thyroid

# In a template, these say that a field's finding is absent, as in `Pneumothorax: none`. A cue there counts too.
empty_fields:
  - none|nil|negative|neg|normal|unremarkable|clear|n/a

# A heading has a colon, or a line of its own. What is under one that asks is only asked about, up to the next
# heading or blank line.
headings:
  asking:
    - indication|indications|history|question|reason|information|symptoms
    - clinical indication|indications|history|question|information|data|details|concern|statement
    - admitting|admission|referring diagnosis
    - reason for exam|examination|study
    - reason for this exam|examination|study
    - underlying medical condition
  answering:
    - finding|findings|impression|impressions|conclusion|conclusions|report|result|results
    - comparison|comparisons|technique|summary|addendum|interpretation
    - final report
    - chest|view|views|lateral|portable|lungs|pleura|bones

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
  family:
    - family history|hx
    - fhx
    - father|mother|parent|parents|brother|sister|sibling|siblings|son|daughter had|has|have|with|died|was|were|s/p
    - aunt|uncle|cousin|grandfather|grandmother|wife|husband|partner|twin had|has|with|died|was|s/p
    - father's|mother's|brother's|sister's|son's|daughter's|wife's|husband's
    - father|mother|parent|brother|sister|sibling|son|daughter|aunt|uncle|cousin|grandfather|grandmother|wife|husband|partner|twin treated|diagnosed|admitted|hospitalized|hospitalised|developed|suffered|suffers
    - father|mother|parent|brother|sister|sibling|son|daughter|aunt|uncle|cousin|grandfather|grandmother|wife|husband|partner|twin is|recently|previously|also|being|currently treated|diagnosed|admitted|hospitalized|hospitalised|had
    - father|mother|parent|brother|sister|sibling|son|daughter|aunt|uncle|cousin|grandfather|grandmother|wife|husband|partner|twin diagnosed|admitted|hospitalized|hospitalised with
    - father|mother|parent|brother|sister|sibling|son|daughter|aunt|uncle|cousin|grandfather|grandmother|wife|husband|partner|twin is|was|recently|previously|also diagnosed|admitted|hospitalized|hospitalised with
  resolved:
    - resolution|clearing|removal|history of
    - resolved|removed|hx|h/o|pmh
    - prior|previous|past episode|episodes|bout|bouts of
    - previously|was treated|admitted|hospitalized|hospitalised for|with
    - patient|he|she had
    - patient|he|she previously|once had
    - prior|previous|earlier study|exam|examination|radiograph|film|ct showed|demonstrated
  negated:
    - "no"
    - not|without|w/o|neither|nor|absent|nothing
    - free|clear|absence|lack of
    - negative|neg for
    - isnt|arent|doesnt|never|denies
    - negative findings
    - pertinent negatives
    - none of the following
  uncertain:
    - probable|probably ... or|versus|vs
    - possible|possibly|likely|may|might|could|questionable|equivocal|presumed|presumably
    - suspect*|suggest*|favor*|favour*|versus|vs|and/or|differential|consider
    - suspicious|concerning|worrisome|concern|suspicion for|of
    - question|possibility of
    - question
    - cannot|can't exclude
    - cannot|can't rule out
    - cannot|can't entirely|completely exclude
    - difficult to exclude
    - difficult to completely|entirely exclude
    - not exclude
    - not rule out
    - not entirely|completely|definitely exclude
    - not entirely|completely|definitely rule out
    - unable|impossible|hard to exclude
    - unable|impossible|hard|difficult to rule out
    - not possible|able to exclude
    - not possible|able to rule out

# Cues that bear on the findings before them.
after:
  hypothetical:
    - may|might not be demonstrated|seen|visible|evident|detected
    - can|may be occult|missed|obscured
  family:
    - in his|her|the|a father|mother|parent|brother|sister|sibling|son|daughter|aunt|uncle|family|relative
    - in father|mother|brother|sister|family
  resolved:
    - is|are|has|have resolved|cleared
    - is|are|has|have now|since|completely|fully|entirely|essentially|apparently|also|both|all resolved|cleared
    - is|are|has|have now|since completely|fully|entirely resolved|cleared
    - appear|appears|been resolved|cleared
    - been|was|were removed|discontinued
    - removal
    - no longer seen|visible|present|evident|identified|visualized|visualised|demonstrated|appreciated|apparent
  negated:
    - is|are absent
    - not seen|visible|present|evident|identified|visualized|visualised|demonstrated|appreciated|detected|apparent
    - not definitely|clearly|well seen|visible|identified|visualized|visualised|demonstrated|appreciated
    - ruled out
    - is|are|was|were|been excluded
    - not confirmed|found|noted|observed|shown
    - not be seen|identified|visualized|visualised|found
    - cannot|can't be seen|identified|visualized|visualised|found
  uncertain:
    - cannot|can't ... excluded
    - cannot|can't ... ruled out
    - could|can not ... excluded
    - could|can not ... ruled out
    - not excluded
    - not entirely|completely|definitely|fully|yet|be|been excluded
    - not be|been|yet entirely|completely|definitely|fully|been excluded
    - not ruled out
    - not entirely|completely|definitely|fully|yet|be|been ruled out
    - not be|been|yet entirely|completely|definitely|fully|been ruled out
    - not unlikely|impossible
    - is|are possible|suspected|likely|questioned|favored|unlikely
    - is|are also|a possible|possibility
    - should|must|could|may be considered
    - versus|vs|and/or

# Cues that bear on a finding only if they follow it at once and end the clause, as in `Pneumothorax - none`.
just_after:
  resolved:
    - in 19*|20*|childhood|infancy
    - in the past
    - as a child
    - last year|month|winter
    - 1*|2*|3*|4*|5*|6*|7*|8*|9*|a|one|two|three|four|five|six|ten|several|many year*|month* ago
    - year*|month* ago
    - resolved|cleared|removed
  negated:
    - none|nil|negative|neg|no|absent|excluded
    - none seen|identified|present|detected
  uncertain:
    - possible|suspected|unlikely|equivocal

# These hold a cue's word, and are no cue.
false_cues:
  - no|without change|changes|increase|decrease|improvement
  - no|without significant|interval|appreciable change|changes|increase|decrease|improvement
  - no|without significant interval change|changes
  - not changed|increased|decreased|improved|only
  - not significantly|appreciably changed|increased|decreased|improved
  - partial|incomplete|near resolution|clearing of
  - ensure|document|confirm|verify|assure|until|for resolution|clearing of
  - ensure|document|confirm|verify|assure|until|for complete|full|radiographic resolution|clearing of
  - no|without resolution|clearing|removal of
  - no|without significant|interval|complete resolution|clearing of
  - not absent|without|gone|removed
  - not been removed|resolved|cleared
  - not negative|free|clear for|of
  - without contrast
  - without iv|intravenous contrast
  - compatible|consistent with
  - most likely|suggestive
  - the following
  - consider ... ct|mri|pet|ultrasound|imaging|radiograph*|view|views|follow*
  - not seen|present|visible|evident on|in ... prior|previous|comparison
  - not seen|present|visible|evident previously|before
  - near|nearly|almost complete resolution|clearing of
  - partially|nearly|almost|incompletely|mostly|not resolved|cleared
  - is|are|has|have partially|nearly|almost|incompletely|mostly|not resolved|cleared
  - is|are|has|have nearly|almost|not completely|fully|yet resolved|cleared

# No cue reaches across one of these.
stops:
  - but|however|although|though|except|whereas|which|after|following
  - status post
  - aside|apart from
  - other than
  - there is|are|has|remains
  - ", stable|unchanged|persistent|residual|with|the"
  - with stable|unchanged|persistent|residual|new|tiny|trace|mild|moderate|small|large|a|development
  - with ... in place|position
  - and a small|tiny|large|new
  - is|are seen|identified|present and
  - and stable|unchanged|persistent|placement|new|the|increasing|worsening
  - now with|has|shows
  - accompanied by|with
  - despite|besides|while|nevertheless
  - positive for

# Nor across these, unless a list goes on, as in `no pneumothorax, large effusion or edema`.
stops_outside_lists:
  - ", new|tiny|trace|minimal|slight|mild|moderate|small|large|massive|marked|severe|extensive|dense|patchy"
  - ", a|an|left|right|bilateral|bibasilar|diffuse|increas*|worsen*|improv*|decreas*|enlarging|ongoing|old|healed"
  - ", ... persists|persist|remains|remain|unchanged"
  - ", ... is|are stable|larger|smaller|worse|new|increased|decreased|improved"
