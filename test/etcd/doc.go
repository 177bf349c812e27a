// Package etcd tests on real machines that the masters look after etcd: when it is
// full, when a change stops its writes, and when its data is damaged.
package etcd
