// Package recovery tests backups, restores, lost quorum and takeover on real machines.
package recovery
