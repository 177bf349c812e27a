// Package backups tests scheduled backups, and restores from them, with a real S3 store and the real age program.
package backups
