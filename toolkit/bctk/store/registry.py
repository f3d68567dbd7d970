"""Keeps Feast's registry equal to the manifests, from which it can always be rebuilt."""

import logging

from feast import FeatureStore
from feast.repo_config import load_repo_config
from sqlalchemy import URL, NullPool
from sqlalchemy.exc import DatabaseError, OperationalError

from bctk.errors import BctError
from bctk.store.feast_objects import LESION, PATIENT, VERSION_TAG, feast_name, feature_view
from bctk.store.repo import Repo

log = logging.getLogger(__name__)


def open_feast(repo: Repo) -> FeatureStore:
    """The repo's Feast store, usable from any working folder, with every version registered."""
    repo.create()
    with repo.lock():
        try:
            return _synchronised(repo)
        except OperationalError as error:
            raise BctError(f"Feast's registry in {repo.data} cannot be written: {error.orig}.") from error
        except DatabaseError:
            log.warning("Feast's registry is damaged; rebuilding it from the manifests.")
            (repo.data / "registry.db").unlink()
            return _synchronised(repo)


def _synchronised(repo: Repo) -> FeatureStore:
    config = load_repo_config(repo.root, repo.root / "feature_store.yaml")
    if config.registry.path == "sqlite:///data/registry.db":
        config.registry.path = URL.create("sqlite", database=str(repo.data / "registry.db")).render_as_string()
        config.registry.sqlalchemy_config_kwargs = {"poolclass": NullPool}
    store = FeatureStore(repo_path=str(repo.root), config=config)

    stored = {feast_name(name, n): folder for name in repo.names() for n, folder in repo.folders(name).items()}
    registered = {view.name: view for view in store.registry.list_feature_views(store.project)}
    current = {
        name
        for name, view in registered.items()
        if name in stored and (repo.root / view.batch_source.path).parent == stored[name]
    }
    missing = [feature_view(repo, repo.read_manifest(stored[name])) for name in stored.keys() - current]
    if missing:
        store.apply([PATIENT, LESION, *missing])
    for name, view in registered.items():
        if name not in stored and VERSION_TAG in view.tags:
            store.registry.delete_feature_view(name, store.project)
            store.registry.delete_data_source(view.batch_source.name, store.project)
            store.provider.update_infra(store.project, [view], [], [], [], partial=True)
    return store
