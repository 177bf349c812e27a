// Package vm tests Coven in QEMU VMs. "make test-vm" runs it.
package vm
