"""The quality of `audit` and `select` on real data, against cleanlab on the same embeddings.

python -m benchmarks.audit_quality PART --work DIR   # DIR keeps the embeddings between runs
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from cleanlab.filter import find_label_issues
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score
from sklearn.model_selection import cross_val_predict

import candidate_data as api
from benchmarks import stand_in
from benchmarks.common import get_real_data_directory
from candidate_data.dataset import Verdict
from candidate_data.embeddings.cache import embed_rows
from candidate_data.methods import label_errors, selection
from candidate_data.methods.labels.label_arrays import normalize_rows, take_at_labels
from candidate_data.methods.labels.noise_model import fit_noise_model
from candidate_data.methods.labels.probe import assign_folds, compute_out_of_fold_scores

CONFUSABLE = [
    {"ice lolly", "ice cream"},
    {"golden retriever", "Labrador retriever"},
    {"American lobster", "spiny lobster"},
    {"lakeside", "seashore"},
    {"tabby", "Egyptian cat"},
    {"bullfrog", "tailed frog"},
    {"orange", "lemon"},
]
VERDICT_BUDGET = 300
REJECTIONS_TO_DROP = 5


def read_table(name):
    return pd.read_parquet(get_real_data_directory() / f"{name}.parquet")


def compute_embeddings(dataset, rows, options):
    return np.float32(embed_rows(dataset.snapshot(), rows, size=options.embed_size)[:])


def import_table(table, name, work_directory):
    """A dataset of the table, and its rows in the table's order."""
    dataset = api.Dataset(work_directory / name)
    if not dataset.exists:
        table.to_parquet(work_directory / f"{name}.parquet")
        api.import_(dataset, work_directory / f"{name}.parquet")
    rows = dataset.snapshot().kept.set_index("source_id", drop=False)
    return dataset, rows.loc[table["index"].astype(str)].reset_index(drop=True)


def compare_with_cleanlab(case, embeddings, labels, truth):
    """cleanlab gets the better of two logistic regressions, and then our confidence probe."""
    wrong, class_count = labels != truth, int(labels.max()) + 1
    features = normalize_rows(embeddings - embeddings.mean(axis=0))
    models = [LogisticRegression(C=strength, max_iter=300) for strength in (1, 10)]
    candidates = [cross_val_predict(m, features, labels, method="predict_proba") for m in models]
    scores = compute_out_of_fold_scores(
        embeddings, labels, class_count, assign_folds(np.arange(len(labels)))
    )
    candidates.append(fit_noise_model(scores, labels).predict_labels(scores))
    peers = [find_label_issues(labels, probs, n_jobs=1) for probs in candidates]
    logistic, other, same_model = (f1_score(wrong, flags, zero_division=0) for flags in peers)
    suspect = label_errors.from_embeddings(embeddings, labels).suspect
    f1, logistic = f1_score(wrong, suspect, zero_division=0), max(logistic, other)
    return {
        "case": case,
        "rows": len(labels),
        "wrong": wrong.mean(),
        "flagged": suspect.mean(),
        "cleanlab flagged": min(flags.mean() for flags in peers),
        "F1": f1,
        "cleanlab, logistic": logistic,
        "cleanlab, our probe": same_model,
        "ratio to logistic": (1 - f1) / (1 - logistic),
        "ratio to our probe": (1 - f1) / (1 - same_model),
    }


def flip_labels(labels, rate):
    rng, class_count = np.random.default_rng(0), labels.max() + 1
    shift = rng.integers(1, class_count, len(labels)) * (rng.random(len(labels)) < rate)
    return (labels + shift) % class_count


def measure_cifar10n(options):
    table = read_table("cifar10_train").head(options.rows)
    dataset, rows = import_table(table, f"cifar10-{options.rows}", options.work)
    embeddings = compute_embeddings(dataset, rows, options)
    noisy = read_table("cifar10n_labels").head(options.rows)
    truth = noisy["clean"].to_numpy(int)
    names = ("worst", "random2", "aggregate", "clean")
    print_table(
        [compare_with_cleanlab(n, embeddings, noisy[n].to_numpy(int), truth) for n in names]
    )


def load_embedded(name, options):
    """The table `name` of the real data, and the embeddings of its rows."""
    table = read_table(name)
    dataset, rows = import_table(table, name, options.work)
    return table, compute_embeddings(dataset, rows, options)


def measure_cifar100n(options):
    table, embeddings = load_embedded("cifar100n", options)
    truth, names = pd.factorize(table["class_name"], sort=True)
    cases = {"people": names.get_indexer(table["noisy_class"]), "clean": truth}
    print_table(
        compare_with_cleanlab(case, embeddings, labels, truth) for case, labels in cases.items()
    )


def measure_noise_types(options):
    """Correct labels, then constructed noise. Off-topic rows come from Tiny ImageNet."""
    off_topic = np.random.default_rng(0).permutation(load_embedded("tiny_imagenet", options)[1])
    for name in ("flowers", "objects"):
        table, embeddings = load_embedded(name, options)
        truth, rng = pd.factorize(table["class_name"], sort=True)[0], np.random.default_rng(0)
        class_count, cases = truth.max() + 1, [("clean", embeddings, truth, truth)]
        for rate in (0.05, 0.2, 0.5):
            is_wrong = rng.random(len(truth)) < rate
            mixed = np.where(is_wrong[:, None], off_topic[: len(truth)], embeddings)
            next_class = (truth + (rng.random(len(truth)) < min(rate, 0.4))) % class_count
            cases += [
                (f"uniform {rate}", embeddings, flip_labels(truth, rate), truth),
                (f"next class {min(rate, 0.4)}", embeddings, next_class, truth),
                (f"off topic {rate}", mixed, truth, np.where(is_wrong, -1, truth)),
            ]
        print_table(compare_with_cleanlab(f"{name}, {case}", *arrays) for case, *arrays in cases)


def measure_from_run(options):
    """With no pretrained model: one run of the paper's recipe on CIFAR-10N worst."""
    table = read_table("cifar10_train").head(options.rows)
    noisy = read_table("cifar10n_labels").head(options.rows)
    names = table.groupby("label")["class_name"].first()
    table = table[["index", "image"]].assign(class_name=noisy["worst"].map(names))
    dataset, rows = import_table(table, f"cifar10n-worst-{options.rows}", options.work)
    wrong = pd.Series((noisy["worst"] != noisy["clean"]).to_numpy(), rows["id"])
    api.train(dataset, model="resnet9", recipe="paper", epochs=12)
    for method in ("default", "confident-learning", "confidence-certainty"):
        scores = api.audit(dataset, run="latest", method=method).scores
        truth, flags = wrong[scores["id"]], scores["label_suspect"]
        precision = average_precision_score(truth, -scores["label_score"])
        print(
            f"{method}: flagged {flags.mean():.3f}, F1 {f1_score(truth, flags):.3f}, "
            f"average precision {precision:.3f}"
        )


def measure_tiny_imagenet(options):
    table = read_table("tiny_imagenet")
    dataset, rows = import_table(table, "tiny_imagenet", options.work)
    pairs = api.audit(dataset, embed_size=options.embed_size).overlapping_classes
    print_table(pairs)
    pair_count = sum({pair["class_a"], pair["class_b"]} in CONFUSABLE for pair in pairs)
    print(f"Confusable pairs among the ten most overlapping: {pair_count} of {len(CONFUSABLE)}")
    embeddings = compute_embeddings(dataset, rows, options)
    truth = pd.factorize(rows["label"])[0]
    rank_in_class = rows.groupby("label").cumcount().to_numpy()
    subsets = {
        "250 a class": rank_in_class < 250,
        "30 a class": rank_in_class < 30,
        "250 down to 12 a class": rank_in_class < 250 * 0.85**truth,
    }
    print_table(
        compare_with_cleanlab(name, embeddings[mask], flip_labels(truth[mask], 0.1), truth[mask])
        for name, mask in subsets.items()
    )


def measure_many_classes(options):
    table = read_table("offtopic").groupby("class_name").head(30)
    dataset, rows = import_table(table, "cifar100-part", options.work)
    embeddings = compute_embeddings(dataset, rows, options)
    truth = pd.factorize(rows["label"])[0]
    print_table(
        [compare_with_cleanlab("74 classes of 30", embeddings, flip_labels(truth, 0.2), truth)]
    )


def measure_published(options):
    """Only rows that cleanlab flagged went to the raters, so this measure favours it."""
    results = []
    for name in ("cifar10", "newsgroups20"):
        table = read_table(f"label_errors_{name}_test")
        probs, labels = np.stack(table["probabilities"]), table["label"].to_numpy()
        wrong = table["confirmed_error"].fillna(False).to_numpy(bool)
        confidence = take_at_labels(probs, labels)
        methods = {"cleanlab": (find_label_issues(labels, probs, n_jobs=1), confidence)}
        for method in ("from_probabilities", "confident_learning", "confidence_certainty"):
            errors = getattr(label_errors, method)(probs, labels)
            methods[method] = errors.suspect, errors.score
        results += [
            {
                "file": name,
                "method": method,
                "flagged": flags.sum(),
                "confirmed": (flags & wrong).sum(),
                "F1": f1_score(wrong, flags),
                "average precision": average_precision_score(wrong, -score),
            }
            for method, (flags, score) in methods.items()
        ]
    print_table(results)


def measure_keywords(options):
    built = stand_in.build_stand_in()
    dataset, rows = import_table(built.candidates, "stand-in", options.work)
    (dataset.path / "verdicts.jsonl").unlink(missing_ok=True)
    truth = built.truth.assign(**built.candidates[["class_name", "keyword"]], id=rows["id"])
    result = api.audit(dataset, embed_size=options.embed_size)
    scores = result.scores.merge(truth, on="id")
    print(f"Error rate {result.error_rate:.3f} ({result.low:.3f} to {result.high:.3f})")
    print(f"F1, wrong labels: {f1_score(~scores['correct'], scores['label_suspect']):.3f}")
    print(pd.crosstab(scores["kind"], scores["problem"].fillna("fine")).to_string())
    swapped = scores[scores["kind"].eq("swapped") & scores["suggested_label"].notna()]
    print(f"Correct suggestions: {swapped['suggested_label'].eq(swapped['true_class']).mean():.3f}")

    actual = truth.groupby(["class_name", "keyword"])["correct"].mean().rename("actual")
    table = pd.DataFrame(result.keywords).join(actual, on=["class_name", "keyword"])
    large = table[table["rows"] >= 30]
    coverage = large["actual"].between(large["low"], large["high"]).mean()
    print(
        f"{len(large)} keywords with 30 rows or more: Spearman "
        f"{spearmanr(large['precision'], large['actual']).statistic:.3f}, mean error "
        f"{(large['precision'] - large['actual']).abs().mean():.3f}, "
        f"{coverage:.0%} in their interval"
    )
    simulate_review(table, truth.set_index("id"), rows.set_index("id"))
    measure_off_topic_selection(dataset, truth, rows, options)


def simulate_review(table, truth, rows):
    """Each reviewed image is a verdict. A keyword is kept at its first correct image, and dropped
    after REJECTIONS_TO_DROP wrong ones, which is one more verdict."""
    verdicts, dropped = [], []
    for keyword in table.itertuples():
        is_correct = truth.loc[keyword.examples[:REJECTIONS_TO_DROP], "correct"]
        reviewed = is_correct.iloc[: is_correct.argmax() + 1] if is_correct.any() else is_correct
        if len(verdicts) + len(reviewed) + 1 > VERDICT_BUDGET:
            break
        verdicts += [
            Verdict(
                kind="label",
                subject=rows.at[id, "content_sha256"],
                other=keyword.class_name,
                decision="confirm" if correct else "reject",
            )
            for id, correct in reviewed.items()
        ]
        if len(reviewed) == REJECTIONS_TO_DROP and not is_correct.any():
            dropped.append(keyword)
            drop = {"subject": keyword.keyword, "other": keyword.class_name, "decision": "drop"}
            verdicts.append(Verdict(kind="keyword", **drop))
    planted = set(truth["keyword"][truth["kind"] == "second_meaning"])
    others = [keyword.actual for keyword in dropped if keyword.keyword not in planted]
    print(
        f"{len(verdicts)} verdicts found {len(dropped) - len(others)} of {len(planted)} off-topic "
        f"keywords, and dropped {len(others)} others of precision {np.round(others, 2)}"
    )
    print(f"Of the first 30 shown, {table['keyword'].head(30).isin(planted).sum()} are off topic")


def measure_off_topic_selection(dataset, truth, rows, options):
    is_off_topic = (truth["true_label"] < 0).to_numpy()
    fractions = {"the pool": is_off_topic.mean()}
    for strategy in ("core-set", "default"):
        ids = api.select(dataset, budget=300, strategy=strategy, embed_size=options.embed_size).ids
        fractions[f"{strategy}, crawled labels"] = is_off_topic[truth["id"].isin(ids)].mean()
    embeddings = compute_embeddings(dataset, rows, options)
    labelled = np.flatnonzero(truth["correct"])[:1000]
    pool = np.setdiff1d(np.arange(len(rows)), labelled)
    for select in (selection.core_set, selection.typical_core_set):
        selected = select(embeddings[pool], 300, embeddings[labelled])
        fractions[f"{select.__name__}, no labels but 1,000 clean rows"] = is_off_topic[
            pool[selected]
        ].mean()
        fractions[f"{select.__name__}, no labels"] = is_off_topic[select(embeddings, 300)].mean()
    print(
        "Off-topic fraction of 300 selected rows",
        pd.Series(fractions).round(3).to_string(),
        sep="\n",
    )


def print_table(rows):
    print(pd.DataFrame(list(rows)).round(3).to_string(index=False), flush=True)


def main():
    parts = {
        "cifar10n": measure_cifar10n,
        "cifar100n": measure_cifar100n,
        "noise_types": measure_noise_types,
        "from_run": measure_from_run,
        "tiny_imagenet": measure_tiny_imagenet,
        "many_classes": measure_many_classes,
        "published": measure_published,
        "keywords": measure_keywords,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--work", type=Path, default=Path("manifests/benchmarks"))
    parser.add_argument("--rows", type=int, default=50_000, help="of CIFAR-10N")
    parser.add_argument("--embed-size", type=int)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    parts[options.part](options)


if __name__ == "__main__":
    main()
