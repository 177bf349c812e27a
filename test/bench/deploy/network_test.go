package main

import (
	"net/netip"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

func TestLayoutsSelectTheServer(t *testing.T) {
	for l, want := range map[layout]int{spreadOut: 1, stacked: policyCount} {
		all, selecting := l.policies(), 0
		for _, p := range all {
			selector, err := metav1.LabelSelectorAsSelector(&p.Spec.PodSelector)
			if err != nil {
				t.Fatal(err)
			}
			if p.Namespace == namespace && selector.Matches(labels.Set{roleLabel: serverRole}) {
				selecting++
			}
		}
		if len(all) != policyCount || selecting != want {
			t.Errorf("%s: %d of %d policies select the server, want %d of %d", l, selecting, len(all), want, policyCount)
		}
	}
}

func TestIdlePodsHaveAddressesOfTheirOwn(t *testing.T) {
	var template corev1.Pod
	if err := yaml.UnmarshalStrict(idlePodText, &template); err != nil {
		t.Fatal(err)
	}
	seen := map[string]bool{}
	for i := range idlePods {
		seen[idlePod(&template, i).Status.PodIP] = true
	}
	if len(seen) != idlePods {
		t.Errorf("%d pods have %d addresses", idlePods, len(seen))
	}
	if got := countIdlePods("elements = { 10.1.200.2, 10.1.200.3,\n 10.1.200.24 . 9000, 10.1.200.2 }"); got != 2 {
		t.Errorf("counted %d idle pods in a listing of 2", got)
	}
}

func TestOnlyElementsWithThePodsAddressAreItsOwn(t *testing.T) {
	own, others := sortEvents(`add table inet bench-begin
add element inet coven-policy peers { 10.1.0.2 }
delete element inet coven-policy ingress { 10.1.0.2 : jump a }
add element inet coven-policy peers { 10.1.0.22 }
add rule inet coven-policy a ip saddr 10.1.0.2 accept
delete table inet coven-policy
add element ip kube-proxy endpoints { 10.1.0.2 }
# new generation 7 by process 1 (nft)
# ERROR: We lost some netlink events!
`, netip.MustParseAddr("10.1.0.2"))
	if len(own) != 2 || len(others) != 4 {
		t.Errorf("own are %q, and others %q", own, others)
	}
}

func TestRatiosPairTheRoundsAndTakeOutDrift(t *testing.T) {
	g := gauge{speeds: map[layout][]speed{noPolicies: {{10, 0.5}, {20, 0.5}}, stacked: {{5, 0.5}, {10, 0.25}}}}
	if _, plain, corrected := g.compare(stacked); !slices.Equal(plain, []float64{0.5, 0.5}) || !slices.Equal(corrected, []float64{1, 0.5}) {
		t.Errorf("the ratios are %v, and corrected %v", plain, corrected)
	}
}

func TestParseMemory(t *testing.T) {
	got, err := parseMemory("Name:\tagent\nVmHWM:\t    3072 kB\nVmRSS:\t    2048 kB\nRss:  2048 kB\nPss:  1024 kB\nPss_Anon:  512 kB\n")
	if want := (memory{resident: 2, peak: 3, proportional: 1}); got != want || err != nil {
		t.Errorf("got %+v and %v, want %+v", got, err, want)
	}
	if _, err := parseMemory("Name:\tagent\n"); err == nil {
		t.Error("a status with no sizes was accepted")
	}
}
