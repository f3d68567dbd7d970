# Paths are relative so that this folder can be moved. Run `feast` from inside it.
project: bct
provider: local
registry:
  registry_type: sql
  path: sqlite:///data/registry.db
  cache_mode: none
offline_store:
  type: bctk.store.offline.AsOfOfflineStore
online_store:
  type: sqlite
  path: data/online.db
entity_key_serialization_version: 3
