// Package backup is the file that a cluster is restored from.
package backup
