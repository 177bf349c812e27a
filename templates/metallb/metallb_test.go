package metallb

import (
	"fmt"
	"strings"
	"testing"
)

func TestParsePool(t *testing.T) {
	for text, want := range map[string]string{
		"":                                     "",
		"192.0.2.8/30":                         "192.0.2.8-192.0.2.11",
		"\ufeff192.0.2.9\r\n":                  "192.0.2.9-192.0.2.9",
		"192.0.2.1 - 192.0.2.5, fd00:1::/126,": "192.0.2.1-192.0.2.5,fd00:1::-fd00:1::3",
	} {
		if pool, err := ParsePool(text); err != nil || pool.String() != want {
			t.Errorf("%q: got %s, %v", text, pool, err)
		}
	}
	for text, want := range map[string]string{
		"192.0.2.1-20":             "not a range of addresses",
		"lb.example.com":           "not a range of addresses",
		"fd00::1%eth0":             "not a range of addresses",
		"192.0.2.9/30":             "write 192.0.2.8/30",
		"192.0.2.9-192.0.2.1":      "write 192.0.2.1-192.0.2.9",
		"192.0.2.9-fd00::1":        "mixes IPv4 and IPv6",
		"0.0.0.0/0":                "reserved",
		"126.0.0.1-128.0.0.1":      "reserved",
		"fe80::/120":               "reserved",
		"::ffff:192.0.2.1":         "reserved",
		"192.0.2.8/30 192.0.2.11":  "overlaps an earlier entry",
		", ":                       "lists no address",
		"[192.0.2.1-192.0.2.5, x]": "not a range of addresses",
	} {
		if _, err := poolObjects(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestPeers(t *testing.T) {
	const numbers = "asn: 64512, local-asn: 4200000000"
	change, err := peerObjects("- {address: 192.0.2.1, " + numbers + "}\n- {address: 192.0.2.2, port: 1179, hold-time: 90s, password-secret: edge, " + numbers + "}")
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		`{"name":"coven-192.0.2.1"},"spec":{"peerAddress":"192.0.2.1","peerASN":64512,"myASN":4200000000,"peerPort":179,"holdTime":"9s"}`,
		`"peerPort":1179,"holdTime":"1m30s","passwordSecret":{"name":"edge"}`,
		`"kind":"BGPAdvertisement","metadata":{"name":"coven"},"spec":{"ipAddressPools":["coven"]}`,
	} {
		if got := fmt.Sprintf("%s", change.Objects); !strings.Contains(got, want) {
			t.Errorf("no %s in %s", want, got)
		}
	}
	const peer = "{address: 192.0.2.1, " + numbers
	for text, want := range map[string]string{
		"192.0.2.1":                             "not a list of peers",
		"[]":                                    "lists no peer",
		"[" + peer + ", as: 1}]":                `no key "as"`,
		"[" + peer + ", password: hunter2}]":    "name it in password-secret",
		"[" + peer + ", hold-time: 1s}]":        "write 3s or more",
		"[" + peer + ", password-secret: A_b}]": "not the name of a Secret",
		"[" + peer + "}, " + peer + "}]":        "peer 2: 192.0.2.1 is listed twice",
		"[{address: 192.0.2.1, asn: 1}]":        "local-asn",
		"[{address: 'fd00::1'}]":                "not a router's IPv4 address",
	} {
		if _, err := peerObjects(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
