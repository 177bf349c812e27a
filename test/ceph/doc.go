// Package ceph tests volumes on real clusters with a real Ceph.
package ceph
