// Package driver tests coven-ceph alone, against a real Ceph: the tests play the
// kubelet and the masters. They need root and the build tag "cluster".
package driver
