// Package simulation tests the masters' decisions under faults, with no real cluster.
//
// The real ledger, record store, commit.Writer, membership, rollout, addons, removal and ceph
// components, recovery's decisions and the nodes' Pacer run against etcd, Kubernetes, Ceph,
// machines and a clock that exist only in memory. Each task stops before and after every
// effect, where a seeded scheduler may run another task, delay it, fail its call, or crash it.
//
// See docs/testing.md for what it checks and what it assumes.
package simulation
