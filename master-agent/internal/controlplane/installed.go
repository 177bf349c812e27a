package controlplane

import (
	"errors"
	"os"
	"path/filepath"

	"coven/shared/node/kubeadm"
	"coven/shared/pki"
)

// installed reads a certificate of the control plane, with its key and the authorities that it trusts.
func installed(name, ca string) (pki.Credential, error) {
	var failed error
	read := func(name string) string {
		data, err := os.ReadFile(filepath.Join(kubeadm.PKIDir, name))
		failed = errors.Join(failed, err)
		return string(data)
	}
	c := pki.Credential{Key: read(name + ".key"), Certificate: read(name + ".crt"), CA: read(ca)}
	return c, failed
}

// ServingCredential is the API server's certificate, which has every name and address at which clients look for a master.
func ServingCredential() (pki.Credential, error) { return installed(servingCert, "ca.crt") }

// EtcdCredential is the API server's as a client of etcd. It serves programs that have no ledger to tell them the present keys.
func EtcdCredential() (pki.Credential, error) {
	return installed("apiserver-etcd-client", "etcd/ca.crt")
}
