"""Makes a fleet's keys, configs and bundles, and installs a bundle. See docs/deploy.md."""
