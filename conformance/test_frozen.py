"""The golden lakes and the catalog's migrations are as they were released."""

from pathlib import Path

from freeze import ROOT, add_new, problems


def test_nothing_that_was_released_has_changed() -> None:
    assert problems(ROOT) == []


def test_every_change_is_noticed_and_freezing_again_hides_none(tmp_path: Path) -> None:
    lakes, scripts = tmp_path / "conformance/lakes", tmp_path / "catalog-migrations/leases"
    for folder in (scripts, *(lakes / name / "storage" for name in ("edited", "grown", "renamed", "same"))):
        folder.mkdir(parents=True)
        (folder / "a").write_text("a")
    assert len(add_new(tmp_path)) == 5

    (lakes / "edited/storage/a").write_text("b")
    (lakes / "grown/b").touch()
    (lakes / "renamed/storage/a").rename(lakes / "renamed/storage/b")
    (scripts / "a").rename(scripts / "b")
    changes = ["catalog-migrations/leases/a is missing"]
    changes += [f"conformance/lakes/{name} has changed" for name in ("edited", "grown", "renamed")]
    assert problems(tmp_path) == [*changes, "catalog-migrations/leases/b has no digest; run conformance/freeze.py"]
    assert add_new(tmp_path) == ["catalog-migrations/leases/b"]
    assert problems(tmp_path) == changes
