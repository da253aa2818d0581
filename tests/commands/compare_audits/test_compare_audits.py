import candidate_data as api
from tests.commands.audit.datasets import MISLABELLED_IDS, add_label_verdicts


def test_rejecting_the_wrong_labels_improves_the_audit(cli, topic_dataset, tiny_model):
    api.audit(topic_dataset, embed=tiny_model)
    assert "no two different" in cli("compare-audits", "-d", topic_dataset.path, expect=2).stderr
    rows = topic_dataset.to_pandas()
    add_label_verdicts(topic_dataset, rows[rows["source_id"].isin(MISLABELLED_IDS)], "reject")
    api.audit(topic_dataset, embed=tiny_model)
    comparison = cli("compare-audits", "-d", topic_dataset.path, "--json").json
    assert comparison["outcome"] == "better"
    assert comparison["no_longer_suspect"] > 30
    assert "Worse: +" in cli("compare-audits", 2, 1, "-d", topic_dataset.path).stdout
    assert api.compare_audits(topic_dataset, topic_dataset.path).outcome == "no clear change"
    assert "It has: 1, 2" in cli("compare-audits", 7, "-d", topic_dataset.path, expect=2).stderr
