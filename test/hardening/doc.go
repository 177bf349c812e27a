// Package hardening tests, on local machines, what each profile does to a cluster.
package hardening
