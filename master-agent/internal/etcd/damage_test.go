package etcd

import "testing"

func TestItTakesTwoMembersToOutvoteAThird(t *testing.T) {
	for want, cases := range map[Agreement][][]uint32{
		Agreed:    {{1}, {1, 1}},
		Outvoted:  {{2, 2}, {2, 2, 2, 2}},
		Undecided: {nil, {2}, {1, 2}, {2, 3}},
	} {
		for _, others := range cases {
			if got := agreement(1, others); got != want {
				t.Errorf("hash 1 against %v: got %d, want %d", others, got, want)
			}
		}
	}
}
