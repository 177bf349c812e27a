// Package ceph makes all of the driver's calls to Ceph. Nearly all of it needs Ceph's libraries, and so the build
// tag "ceph".
package ceph

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"coven/shared/storage"
	"coven/shared/storage/coven-ceph/internal/volume"
)

var endpoint = regexp.MustCompile(`(\d+\.\d+\.\d+\.\d+|\[[0-9a-fA-F:.]+\]):\d+`)

// AddressOf returns the IP address in a Ceph client's address, such as "v1:10.0.0.1:0/271828".
func AddressOf(instance string) netip.Addr {
	// Text without an address gives the zero value, which equals no real one.
	found, _ := netip.ParseAddrPort(endpoint.FindString(instance))
	return found.Addr().Unmap()
}

// WholeAddress is the blocklist's entry for every client at an address.
func WholeAddress(address netip.Addr) string {
	return netip.AddrPortFrom(address.Unmap(), 0).String() + "/0"
}

var oneClient = regexp.MustCompile(`:0/[1-9]\d*$`)

// IsOneClient reports whether a blocklist entry for the address would shut out a single client. One with
// a port is a daemon's, and one with the nonce 0 stands for a whole machine.
func IsOneClient(instance string) bool { return oneClient.MatchString(instance) }

// CheckConfig refuses values that Ceph would misparse, and a malformed key, which Ceph would quote in its errors.
func CheckConfig(c storage.Config) error {
	for _, field := range [][2]string{{"cluster", c.Cluster}, {"user", c.User}, {"pool", c.Pool}, {"file system", c.FileSystem}} {
		if !volume.IsWord(field[1]) {
			return fmt.Errorf("the name of the %s is missing or malformed; use letters, digits, dots, dashes and underscores", field[0])
		}
	}
	if len(c.Monitors) == 0 || strings.ContainsAny(strings.Join(c.Monitors, ""), " \t\n$") {
		return errors.New("the monitors are missing or malformed; give each as HOST or HOST:PORT")
	}
	// A key is a 12-byte header that ends in the secret's length, and the secret.
	key, err := base64.StdEncoding.DecodeString(c.Key)
	if err != nil || len(key) < 28 || int(key[10]) != len(key)-12 || strings.ContainsAny(c.Key, "\r\n") {
		return fmt.Errorf(`the key is not a Ceph key; give what "ceph auth get-key client.%s" prints`, c.User)
	}
	return nil
}
