package ceph

import (
	"encoding/base64"
	"strings"
	"testing"

	"coven/shared/storage"
)

func TestAddresses(t *testing.T) {
	for instance, want := range map[string]string{
		"10.0.0.1:0/271828": "10.0.0.1:0/0", "v1:10.0.0.1:0/1": "10.0.0.1:0/0", "[v2:10.0.0.1:0/1,v1:10.0.0.1:0/1]": "10.0.0.1:0/0",
		"[fd00::1]:0/7": "[fd00::1]:0/0", "[v2:[fd00::1]:0/7]": "[fd00::1]:0/0",
	} {
		if got := WholeAddress(AddressOf(instance)); got != want {
			t.Errorf("%s: got %s, want %s", instance, got, want)
		}
	}
	if AddressOf("-").IsValid() {
		t.Error("an address was made up")
	}
}

func TestIsOneClient(t *testing.T) {
	for instance, want := range map[string]bool{
		"10.0.0.1:0/271828": true, "[fd00::1]:0/7": true, "10.0.0.1:0/0": false, "10.0.0.1:6800/7": false, "-": false,
	} {
		if IsOneClient(instance) != want {
			t.Errorf("%s: want %t", instance, want)
		}
	}
}

func TestCheckConfig(t *testing.T) {
	key := make([]byte, 28)
	key[0], key[10] = 1, 16
	good := storage.Config{
		Cluster: "c", Monitors: []string{"[::1]:3300"}, Pool: "p", FileSystem: "f",
		Credential: storage.Credential{User: "u", Key: base64.StdEncoding.EncodeToString(key)},
	}
	if err := CheckConfig(good); err != nil {
		t.Fatal(err)
	}
	for want, change := range map[string]func(*storage.Config){
		"pool":     func(c *storage.Config) { c.Pool = "p, allow *" },
		"cluster":  func(c *storage.Config) { c.Cluster = "../c" },
		"monitors": func(c *storage.Config) { c.Monitors = nil },
		"key":      func(c *storage.Config) { c.Key = c.Key[4:] },
	} {
		c := good
		change(&c)
		if err := CheckConfig(c); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), c.Key) {
			t.Errorf("%s: got %v", want, err)
		}
	}
}
