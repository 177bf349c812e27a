package etcd

import (
	"net/netip"
	"strings"
	"testing"
)

func member(i int) Member {
	return Member{Name: string(rune('a' + i)), Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}
}

func TestCheckLoss(t *testing.T) {
	// Each letter is a voter, up or down. Those in capitals are to be lost.
	for voters, refusal := range map[string]string{
		"Uu":    "",
		"Uuu":   "",
		"UUu":   "",
		"Duu":   "",
		"Uuud":  "",
		"UDuu":  "",
		"U":     "data would be lost",
		"UU":    "data would be lost",
		"Uud":   "1 of the 2 members that stay would be down: c;",
		"Uuudd": "2 of the 4 members that stay would be down: d, e;",
	} {
		var all []Voter
		var lost []netip.Addr
		for i, letter := range voters {
			all = append(all, Voter{Member: member(i), Healthy: letter == 'u' || letter == 'U'})
			if letter == 'U' || letter == 'D' {
				lost = append(lost, member(i).Address)
			}
		}
		err := CheckLoss(all, lost, func(m Member) string { return m.Name })
		if (err != nil) != (refusal != "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s gives %v, want %q", voters, err, refusal)
		}
	}
}
