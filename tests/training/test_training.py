"""Training from Python, and the run that it leaves."""

import csv
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from samples import SMALL, arrays, class_folders, picture, save, stop_at, stripes

import morphtransformer as mt
from morphtransformer import InputError
from morphtransformer.run.recipe import Recipe
from morphtransformer.settings import parse_time
from morphtransformer.training import fit, loop, optimisers
from morphtransformer.training.schedule import rate_at, work_at

pytestmark = pytest.mark.usefixtures("no_report")


def train(data, out, **settings):
    return mt.train(data, out, **{"epochs": 4, "architecture": SMALL, "device": "cpu", "batch_size": 8} | settings)


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def history(folder):
    with (folder / "history.csv").open() as file:
        return [{name: value for name, value in row.items() if name != "seconds"} for row in csv.DictReader(file)]


def test_it_learns_digits_and_the_run_alone_rebuilds_it(tmp_path):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    trained = train("digits", tmp_path, epochs=3, batch_size=64, threads=1, architecture={"widths": (16, 16, 32)})
    assert torch.equal(state, torch.get_rng_state()) and threads == torch.get_num_threads()
    loaded = mt.load(tmp_path)
    assert loaded.classes == list("0123456789") and not loaded.config.recipe.flips
    assert trained.metrics["accuracy"] == loaded.evaluate("digits")["accuracy"] > 0.93
    assert len(history(tmp_path)) == 3 and loaded.evaluate("digits")["count"] == trained.metrics["count"]
    assert 0.18 < trained.metrics["count"] / 1797 < 0.22


def test_learning_passes_through_the_operator(tmp_path):
    """Every convolution of this network lies before a dilation, so without its backward pass only the head learns."""
    narrow = {"widths": (8, 16, 16), "depths": 0}
    assert train("digits", tmp_path, image_size=28, batch_size=32, architecture=narrow).metrics["accuracy"] > 0.9


@pytest.mark.parametrize(("count", "batch_size"), [(1, None), (3, 64), (6, 11)])
def test_very_few_images_and_a_last_batch_of_one(tmp_path, count, batch_size):
    x, y = arrays(count)
    classifier = train((x, y), tmp_path, batch_size=batch_size, holdout=0, epochs=15)
    assert classifier.metrics["accuracy"] is None and classifier.predict(x) == [str(label) for label in y]


def test_twelve_bits_in_sixteen_and_many_channels(tmp_path):
    x, y = stripes()
    deep = np.concatenate([x, x, x[..., :1]], 3).astype(np.uint16) * 16
    assert train((deep, y), tmp_path, epochs=10).metrics["accuracy"] == 1


def test_the_rate_warms_up_holds_and_falls():
    rates = [rate_at(Recipe(warmup=0.1, hold=0.4), done) for done in (0, 0.1, 0.3, 0.4, 0.7, 1)]
    assert rates == pytest.approx([0.05, 1, 1, 1, 0.5, 0])
    assert rate_at(Recipe(warmup=0.2, hold=0), 0.6) == pytest.approx(0.5)


def test_progress_is_counted_in_pixels_unless_the_clock_counts_it():
    pixels = np.cumsum([0] + [24 * 24] * 6 + [32 * 32] * 4)
    assert [work_at(Recipe(shrunk_until=0.6), step / 10) for step in range(11)] == pytest.approx(pixels / pixels[-1])
    assert work_at(Recipe(shrunk_until=0.6, epochs=None, seconds=60), 0.3) == 0.3


@pytest.mark.parametrize(
    ("size", "settings", "early"),
    [
        ((32, 48), {}, (24, 36)),
        ((28, 48), {}, (28, 48)),
        ((32, 32), {"recipe": "paper"}, (32, 32)),
        ((32, 32), {"model": "test_resnet", "architecture": None}, (24, 24)),
        ((32, 32), {"model": "test_vit", "architecture": None}, (32, 32)),  # it takes one size alone
    ],
)
def test_early_steps_see_smaller_images(tmp_path, monkeypatch, size, settings, early):
    seen, original = [], loop.Loop.run

    def watched(self, save):
        self.learn = mock.Mock(wraps=self.learn)
        original(self, save)
        seen.extend(call.args[0].shape[2:] for call in self.learn.call_args_list)

    monkeypatch.setattr(loop.Loop, "run", watched)
    train(arrays(4, size=size), tmp_path, epochs=10, holdout=0, **settings)
    assert seen == [early] * 6 + [size] * 4


@pytest.mark.parametrize("settings", [{"image_size": 32}, {"recipe": "paper", "model": "morph_paper"}])
@pytest.mark.parametrize(("step", "checkpoint_seconds"), [(0, 999), (7, 999), (7, 0)])
def test_resuming_is_bit_identical(tmp_path, monkeypatch, settings, step, checkpoint_seconds):
    train(arrays(), tmp_path / "whole", flips=True, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", checkpoint_seconds)
        stop_at(patch, step, KeyboardInterrupt)
        train(arrays(), tmp_path / "broken", flips=True, **settings)
    assert mt.load(tmp_path / "broken").classes == ["0", "1"]
    mt.train(arrays(), tmp_path / "broken", resume=True, device="cpu")
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    assert history(tmp_path / "broken") == history(tmp_path / "whole")


def test_a_full_disk_at_any_write_loses_nothing(tmp_path, monkeypatch):
    train(arrays(), tmp_path / "whole", epochs=2)
    for failing in range(12):
        writes = iter(range(99))

        def sync(_, failing=failing, writes=writes):
            if next(writes) >= failing:
                raise OSError(28, "No space left on device")

        out = tmp_path / str(failing)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr("os.fsync", sync)
            train(arrays(), out, epochs=2)
        train(arrays(), out, epochs=2, resume=True)
        assert weights(out) == weights(tmp_path / "whole")


def test_a_timed_run_fills_its_time_and_resumes_with_what_was_left(tmp_path, monkeypatch):
    clock, original = [0.0], loop.Loop._step

    def second_long(self, *arguments):
        clock[0] += 1
        return original(self, *arguments)

    for module in ("api", "training.schedule"):
        monkeypatch.setattr(f"morphtransformer.{module}.monotonic", lambda: clock[0])
    monkeypatch.setattr(loop.Loop, "_step", second_long)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 30, KeyboardInterrupt)
        train(arrays(), tmp_path, epochs=None, time="1m")
    clock[0] = 5000
    classifier = train(arrays(), tmp_path, epochs=None, resume=True)
    assert 55 <= classifier.metrics["train_seconds"] == 30 + clock[0] - 5000 <= 60


def test_runs_are_protected(tmp_path, monkeypatch):
    out = tmp_path / "run"
    original = loop.Loop.run

    def with_a_rival(self, save):
        with pytest.raises(InputError, match="another process"):
            train(arrays(), out, resume=True)
        original(self, save)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Loop, "run", with_a_rival)
        train(arrays(), out)
    before, (x, y) = weights(out), arrays()
    for data, settings, message in [
        ((x, y), {}, "already holds a run"),
        ((x, y), {"resume": True, "epochs": 5}, "started with --epochs 4, not 5"),
        ((x, y), {"resume": True, "seed": 1}, "started with --seed 0, not 1"),
        ((x, 1 - y), {"resume": True}, "data differs"),
        ((x ^ 1, y), {"resume": True}, "data differs"),
    ]:
        with pytest.raises(InputError, match=message):
            train(data, out, **settings)
    with pytest.raises(InputError, match="not empty"):
        train((x, y), tmp_path)
    with pytest.raises(InputError, match="started with --mixer morph, not conv"):
        train((x, y), out, resume=True, mixer="conv")
    own = {"seed": 0, "mixer": "morph", "model": "morph_nano", "recipe": "fast", "image_size": 16, "holdout": 0.2}
    train((x, y), out, resume=True, flips=False, architecture={"operations": "both", "widths": [8, 8, 16]}, **own)
    assert weights(out) == before


def test_nan_stops_training_and_keeps_the_last_good_state(tmp_path):
    with pytest.raises(InputError, match=r"NaN.*--lr"):
        train(arrays(), tmp_path, lr=1e30)
    assert all(tensor.isfinite().all() for tensor in mt.load(tmp_path).model.state_dict().values())


def test_running_out_of_memory_names_what_to_lower(tmp_path, monkeypatch):
    stop_at(monkeypatch, 4, torch.OutOfMemoryError("CUDA out of memory"))
    with pytest.raises(InputError, match=r"--batch-size below 8 or an --image-size below 16"):
        train(arrays(), tmp_path)
    assert len(history(tmp_path)) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": "morph_nan"}, "did you mean morph_nano"),
        ({"model": "hf-hub:someone/model"}, "unknown model"),
        ({"model": "convnext_atto", "architecture": None}, "cannot take 16 x 16"),
        ({"mixer": "magic"}, "mixer must be 'morph', 'identity'.*not 'magic'"),
        ({"recipe": "slow"}, "--recipe must be 'fast' or 'paper', not 'slow'"),
        ({"time": "5m"}, "cannot be used together"),
        ({"holdout": 20}, "--holdout must be less than 1, not 20"),
        ({"image_size": 99999}, "--image-size must be less than or equal to 2048"),
        ({"device": "cuda:99"}, "is missing"),
        ({"architecture": {"width": 3}}, "no 'width'; there are widths, depths"),
        ({"architecture": {"stem": "none", "stem_stride": 4}}, "stem_stride needs the strided stem"),
        ({"epoch": 3}, "no '--epoch'; there are --model, --epochs"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(arrays(), tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


def test_times_are_read_as_people_write_them():
    assert [parse_time(text) for text in ("90", "90s", "1.5m", "1h30m", "10 min", 2.5)] == [90, 90, 90, 5400, 600, 2.5]
    for text in ("soon", "-5m", "1h30", "0s", "5ms"):
        with pytest.raises(InputError):
            parse_time(text)


def test_evaluate_knows_its_own_data_by_the_pixels(tmp_path):
    classifier = train(class_folders(tmp_path / "pets", count=20), tmp_path / "run")
    moved = shutil.move(tmp_path / "pets", tmp_path / "moved")
    assert classifier.evaluate(moved)["count"] == 8
    save(moved / "dog/new.png", picture(1, 99))
    assert (classifier.evaluate(moved)["count"], classifier.evaluate(moved)["trained_on"]) == (9, 0)
    save(tmp_path / "dogs/dog/a.png", picture(1, 98))
    assert classifier.evaluate(tmp_path / "dogs")["per_class"]["dog"] == {"count": 1, "recall": 1, "precision": 1}
    shutil.copytree(moved, tmp_path / "other/train")
    class_folders(tmp_path / "other/test", count=3, first_seed=50)
    assert classifier.evaluate(tmp_path / "other")["count"] == 6


def test_pixels_on_another_scale_are_refused_or_measured_afresh(tmp_path):
    x, y = arrays()
    wide = train((x.astype(np.float32), y), tmp_path / "wide", seed=np.int64(1), lr=np.float32(0.02), image_size=8)
    unit = train((x / 255, y), tmp_path / "unit", epochs=1)
    for classifier, images in ((wide, x), (unit, x * 1.0)):
        with pytest.raises(InputError, match="another scale"):
            classifier.predict(images)
    with pytest.raises(InputError, match="one image or several"):
        unit.predict(x[0])
    assert wide.evaluate((list(x * 1.0), y))["count"] == wide.metrics["count"] == 4
    assert train((x, y), tmp_path / "again", init=wide.run, architecture=None).metrics["accuracy"] == 1


def test_init_takes_over_weights_and_known_classes(tmp_path):
    first = train(class_folders(tmp_path / "a"), tmp_path / "first")
    data = class_folders(tmp_path / "b", ("ant", "dog", "eel"))
    second = train(data, tmp_path / "second", init=tmp_path / "first", architecture=None, lr=1e-9, epochs=1)
    assert second.classes == ["ant", "dog", "eel"]
    torch.testing.assert_close(second.model.head.weight[1], first.model.head.weight[1])
    torch.testing.assert_close(list(second.model.stages.parameters()), list(first.model.stages.parameters()))


def test_init_takes_over_both_heads_of_a_distilled_model(tmp_path):
    import timm

    @timm.models.register_model
    def two_heads(pretrained=False, num_classes=2, img_size=16, **_):
        sizes = {"patch_size": 8, "embed_dim": 8, "depth": 1, "num_heads": 1}
        return timm.models.VisionTransformerDistilled(img_size=img_size, num_classes=num_classes, **sizes)

    first = train(class_folders(tmp_path / "a"), tmp_path / "first", model="two_heads", architecture=None)
    data = class_folders(tmp_path / "b", ("dog", "eel"))
    second = train(data, tmp_path / "second", init=first.run, architecture=None, lr=1e-9, epochs=1)
    for head in ("head", "head_dist"):
        torch.testing.assert_close(getattr(second.model, head).weight[0], getattr(first.model, head).weight[1])


def test_pretrained_starts_from_the_published_weights_and_their_preprocessing(tmp_path, monkeypatch):
    import timm

    published = timm.create_model("test_vit")
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: published.state_dict())
    settings = {"model": "test_vit", "pretrained": True, "architecture": None, "epochs": 1, "lr": 1e-12}
    classifier, described = train(arrays(3), tmp_path, **settings), published.pretrained_cfg
    torch.testing.assert_close(classifier.model.blocks.state_dict(), published.blocks.state_dict())
    preprocessing = classifier.config.preprocessing
    assert (preprocessing.mean, preprocessing.std) == (described["mean"], described["std"])
    assert preprocessing.shape == (160, 160, 3) and classifier.config.recipe.optimiser == "adamw"


def test_a_timm_model_goes_through_the_same_trainer(tmp_path):
    classifier = train(arrays(), tmp_path, model="test_vit", architecture=None, image_size=32, epochs=1)
    np.testing.assert_allclose(
        mt.load(tmp_path).predict_proba(arrays()[0]), classifier.predict_proba(arrays()[0]), atol=1e-6
    )


@pytest.mark.parametrize(("size", "precision"), [(8, torch.float32), (32, torch.bfloat16)])
def test_maps_narrower_than_a_stride_train_in_float32(tmp_path, monkeypatch, size, precision):
    chosen = []
    monkeypatch.setattr(fit, "has_fast_bfloat16", lambda _: True)
    monkeypatch.setattr(fit, "build_optimisers", lambda *arguments: chosen.append(arguments[2]) or 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(arrays(), tmp_path, model="test_resnet", architecture=None, image_size=size)
    assert chosen == [precision]


def test_muon_steps_towards_the_nearest_orthogonal_matrix():
    weight = torch.zeros(6, 4, 2, 2).to(memory_format=torch.channels_last).requires_grad_()
    weight.grad = torch.randn(6, 4, 2, 2)
    left, _, right = torch.linalg.svd(weight.grad.flatten(1), full_matrices=False)
    optimisers.Muon([weight], Recipe(lr=1, weight_decay=0), torch.float32).step()
    assert torch.linalg.matrix_norm(weight.flatten(1) + left @ right, 2) < 0.35
