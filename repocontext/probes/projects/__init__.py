"""The `projects` probe, with a reader of manifests and lockfiles for each ecosystem."""
