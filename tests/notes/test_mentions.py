import polars as pl
import pytest

from motor_jax import MotorError
from motor_jax.notes.radiology.mentions import Mention, mentions
from motor_jax.notes.radiology.phrases import Phrases
from tests.builders import SHARED, needs_shared

CHEST = Phrases.load("chest")


@pytest.mark.parametrize(
    ("report", "verdicts"),
    [
        ("Small left effusion.", "positive"),
        ("No consolidation, effusion or pneumothorax.", "negated negated negated"),
        ("No evidence of\r\npneumothorax. Mild EDEMA", "negated positive"),
        ("No pneumothorax\n- small effusion\nHEART: cardiomegaly", "negated positive positive"),
        ("No pneumothorax, but a 1.5 cm nodule.", "negated positive"),
        ("No 1.5 cm nodule", "negated"),
        ("No pneumothorax, stable cardiomegaly.", "negated positive"),
        ("Cardiomegaly without edema.", "positive negated"),
        ("The heart is not enlarged.", "negated"),
        ("The heart is mildly enlarged.", "positive"),
        ("The heart is normal, and the aorta is enlarged.", ""),
        ("Heart size normal with enlarged hilar nodes.", ""),
        ("Edema, effusion or fracture is not seen.", "negated negated negated"),
        ("Cardiomegaly, the effusion has resolved.", "positive resolved"),
        ("The effusion has nearly resolved. No change in the nodule.", "positive positive"),
        ("Interval removal of the chest tube with new pneumothorax.", "resolved positive"),
        ("Opacity may be atelectasis vs. pneumonia.", "positive uncertain uncertain"),
        ("Pneumonia cannot be excluded. Can\u2019t rule out a fracture.", "uncertain uncertain"),
        ("Probable effusion. Probably atelectasis or scar. Possible edema.", "positive uncertain uncertain"),
        ("No opacity to suggest pneumonia.", "negated negated"),
        ("If there is concern for fracture, obtain a rib series.", "hypothetical"),
        ("Evaluate for pneumonia. Effusion? R/O ptx", "asked asked asked"),
        ("Reason for exam: fever. Pneumonia.\nImpression: pneumonia", "asked positive"),
        ("Consider pneumonia. Consider chest CT of the nodule.", "uncertain positive"),
        ("Pericardial effusion with mass effect.", ""),
        ("Chest tube removed. Pneumonia likely. Edema absent", "resolved uncertain negated"),
        ("Stable effusion and resolved pneumothorax.", "positive resolved"),
        ("The effusion is stable and the pneumothorax has resolved.", "positive resolved"),
        ("The nodule is smaller and not definitely seen.", "negated"),
        (
            "Edema has improved but not resolved. Follow up to ensure clearing of the opacity.",
            "positive positive",
        ),
        (
            "Removal of the tube with small pneumothorax. May be compatible with mild edema.",
            "resolved positive uncertain",
        ),
        ("Tiny pneumothorax after chest tube removal.", "positive resolved"),
        (
            "No pneumothorax with chest tube in place. No edema following PICC placement.",
            "negated positive negated positive",
        ),
        ("No effusion is seen, the heart is enlarged.", "negated positive"),
        ("Nodule, not seen on the prior study. Mass was not present previously.", "positive positive"),
        ("Pneumothorax is excluded. Fracture has not been excluded.", "negated uncertain"),
        ("?Pneumonia. Cough, ? edema. Effusion? Atelectasis is present.", "asked asked asked positive"),
        ("\u0130\u0130\u0130\u0130\u0130\u0130 no edema", "negated"),
        ("", ""),
    ],
)
def test_each_mention_gets_its_verdict(report, verdicts):
    assert [own.verdict for own in mentions(report, CHEST)] == verdicts.split()


@pytest.mark.parametrize(
    ("report", "verdicts"),
    [
        ("Pneumothorax: None. Effusion: no. Edema: absent. Fracture: N/A", "negated negated negated negated"),
        ("Effusion: Yes. Edema: No change. Pneumothorax: Small, no tension.", "positive positive positive"),
        ("Effusion: Possible. Edema: Resolved. Mass: There is none.", "uncertain resolved negated"),
        ("Pneumothorax:\r\n  None\r\nEffusion:\r\n  - small left", "negated positive"),
        ("Pneumothorax:\nPleural effusion: small\nEdema:", "asked positive asked"),
        ("Tubes and lines: None. Effusion/pneumothorax: Negative.", "negated negated negated"),
        ("Lines/tubes: Interval removal of the PICC.", "asked resolved"),
        ("Heart size: Enlarged.\nMediastinum: Not widened.", "positive negated"),
        ("Heart: normal Hila: normal Trachea: enlarged", ""),
        ("Pneumothorax: No Effusion: Small Edema: not seen", "negated positive negated"),
        (
            "No pneumothorax: the lung is up. No sign of the following: edema, mass.",
            "negated negated negated",
        ),
        ("Effusion and atelectasis IMPRESSION: No pneumothorax", "positive positive negated"),
        ("No pneumothorax\nSmall effusion\nNo evidence of\nPneumonia", "negated positive negated"),
        ("CLINICAL HISTORY\r\nPneumonia\r\nFINDINGS\r\nEdema", "asked positive"),
        ("INDICATION:\n\nPneumonia,\nedema\n\nThere is an effusion.", "asked asked positive"),
        ("History: pneumonia. CHEST, TWO VIEWS: Left effusion.", "asked positive"),
    ],
)
def test_templates_lists_and_headings_are_read_as_a_person_would(report, verdicts):
    assert [own.verdict for own in mentions(report, CHEST)] == verdicts.split()


@pytest.mark.parametrize(
    ("report", "verdicts"),
    [
        # Double negatives
        ("Pneumonia is not ruled out. Edema has not been entirely ruled out.", "uncertain uncertain"),
        ("This does not rule out a fracture. A mass could not be excluded.", "uncertain uncertain"),
        ("No resolution of the effusion. The tube has not been removed.", "positive positive"),
        ("Pneumonia is ruled out.", "negated"),
        # Where a negation ends
        ("No pneumothorax, large left effusion.", "negated positive"),
        ("No pneumothorax, large effusion, or consolidation.", "negated negated negated"),
        ("No pneumothorax, small effusion or edema.", "negated negated negated"),
        ("No edema, left effusion with atelectasis or pneumonia.", "negated positive positive positive"),
        ("No pneumothorax, effusion persists. No mass and the edema is worse.", "negated positive " * 2),
        ("Negative for edema, positive for effusion.", "negated positive"),
        # Lists
        ("No evidence of:\n- effusion\n- pneumothorax", "negated negated"),
        ("Negative for:\r\n1. Edema\r\n2. Fracture\r\n\r\nSmall effusion.", "negated negated positive"),
        ("Not seen:\n* edema\n* mass\nCardiomegaly.", "negated negated positive"),
        ("No signs of:\nEdema\nPneumonia\nIMPRESSION: effusion", "negated negated positive"),
        ("Pertinent negatives:\n- edema. Small effusion.", "negated positive"),
        ("No change in the following:\n- effusion\n- edema", "positive positive"),
        ("Chest without lateral view:\n- effusion", "positive"),
        ("IMPRESSION:\n1. No edema\n2. Effusion", "negated positive"),
        # Contractions
        ("There isn't a pneumothorax. The heart isn\u2019t enlarged. Edema wasn't seen.", "negated " * 3),
        ("The effusion hasn't resolved. We couldn't exclude pneumonia.", "positive uncertain"),
        ("Raised NT-proBNP and pulmonary edema.", "positive"),
        # A verdict after the finding
        ("Pneumothorax - none. Effusion \u2013 absent, edema (negative).", "negated negated negated"),
        ("Left effusion - no pneumothorax.", "positive negated"),
        ("Nodules, none larger than 4 mm.", "positive"),
        # Someone else's, or past
        ("Her father had a lung mass. Family history of pneumothorax. Mass in her sister.", "family " * 3),
        ("Brother treated for pneumonia. Aunt recently diagnosed with a lung mass.", "family family"),
        ("Discussed the effusion with her father.", "positive"),
        ("Pneumonia in 2015. Pneumothorax 3 years ago. She had edema.", "resolved " * 3),
        ("The nodule is unchanged from 3 years ago. Old rib fracture.", "positive positive"),
        ("Scar from prior pneumonia and a small effusion.", "positive"),
    ],
)
def test_the_ways_in_which_a_finding_is_denied_or_is_not_the_subjects_now(report, verdicts):
    assert [own.verdict for own in mentions(report, CHEST)] == verdicts.split()


def test_a_field_is_shown_with_its_value():
    assert mentions("Edema:\n- none\nBones: intact", CHEST) == [
        Mention("Edema", "negated", "Edema", "Edema: - none")
    ]


def test_a_mention_has_its_own_words_and_sentence():
    assert mentions("Lungs clear. No Air-space\n disease here. End", CHEST) == [
        Mention("Lung Opacity", "negated", "Air-space disease", "No Air-space disease here.")
    ]


@pytest.mark.parametrize(
    ("unit", "count"),
    [
        ("no edema, ".ljust(100), 10**4),
        ("mass: none ".ljust(1000), 10**3),
        ("heart ", 0),
        ("x", 0),
        ("\n ", 0),
    ],
)
def test_a_million_characters_in_one_sentence_give_a_result_of_bounded_size(unit, count):
    found = mentions(unit * (10**6 // len(unit)), CHEST)
    assert len(found) == count
    assert all(own.verdict == "negated" and len(own.sentence) < 700 for own in found)


def test_a_users_phrases_are_text_and_not_patterns(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "findings: {Erguss: [erguss|ergüsse, a.b]}\nbefore: {negated: [kein*]}", "utf-8"
    )
    found = mentions("Keine Ergüsse; axb; Erguss", Phrases.load(tmp_path / "mine.yaml"))
    assert [own[:2] for own in found] == [("Erguss", "negated"), ("Erguss", "positive")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("finding: {A: [a]}", "unknown key finding"),
        ("stops: [but]", "findings must hold lists"),
        ("findings: {A: [a]}\nbefore: {denied: [never]}", "before must hold lists of phrases, under asked"),
        ("findings: {A: [a]}\nbefore: {negated: [no]}", "before: negated must be a list.*Quote no"),
        ("findings: {A: [a ...]}", "findings: A must be a list"),
        ("findings: {A: ['*']}", "findings: A must be a list"),
    ],
)
def test_a_bad_list_is_named(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(MotorError, match=message):
        Phrases.load(tmp_path / "mine.yaml")


@needs_shared
def test_the_chexpert_labelers_examples_get_its_positive_and_uncertain_labels():
    for row in pl.read_csv(
        SHARED / "data/chexpert_sample/labeled_reports.csv", infer_schema=False
    ).to_dicts():
        found = mentions(row["Reports"], CHEST)
        for label, verdict in [("1.0", "positive"), ("-1.0", "uncertain")]:
            theirs = {name for name in CHEST.findings if row[name] == label}
            assert {own.finding for own in found if own.verdict == verdict} == theirs
