package etcd

import (
	"net/netip"
	"slices"
	"testing"
)

func TestFirstFlags(t *testing.T) {
	// etcd lists a member that has never started without its name.
	flags := firstFlags(member(1), Members{member(0), {Address: member(1).Address, Learner: true}})
	for _, want := range []string{
		"--name=b",
		"--initial-cluster=a=https://192.0.2.1:2380,b=https://192.0.2.2:2380",
		"--data-dir=" + stagingDir,
		// Not where the API server looks.
		"--listen-client-urls=https://127.0.0.1:2381",
		"--advertise-client-urls=https://192.0.2.2:2379",
		"--client-cert-auth=true",
		"--peer-client-cert-auth=true",
	} {
		if !slices.Contains(flags, want) {
			t.Errorf("%s is not among %q", want, flags)
		}
	}
}

func TestLastWords(t *testing.T) {
	for log, want := range map[string]string{
		"":                          "",
		"text\n" + `{"msg":"fine"}`: "",
		`{"msg":"early","error":"one"}` + "\n" + `{"msg":"cannot listen","error":"in use"}` + "\n" + `{"msg":"closing"}`: ": cannot listen: in use",
		`{"msg":"failed to create WAL","error":"no space left"}` + "\npanic: failed to create WAL\n":                     ": failed to create WAL: no space left",
		`{"msg":"early","error":"one"}` + "\npanic: bad page\n":                                                          ": panic: bad page",
	} {
		if got := lastWords(log); got != want {
			t.Errorf("%q gives %q, want %q", log, got, want)
		}
	}
}

func member(i int) Member {
	return Member{Name: string(rune('a' + i)), Address: netip.AddrFrom4([4]byte{192, 0, 2, byte(i + 1)})}
}
