// Package commands tests, on one small cluster, the commands that Juju's users type.
package commands
