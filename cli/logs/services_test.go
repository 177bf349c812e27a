package logs

import (
	"fmt"
	"strings"
	"testing"
)

var mastersServices = services{
	units:      []string{"kubelet.service", "etcd.service", "coven-master.service", "coven-api-proxy.service", "dbus.socket"},
	containers: []string{"etcd", "kube-apiserver"},
}

func TestAServiceIsAContainerOrASystemdUnit(t *testing.T) {
	for name, want := range map[string]string{
		"kubelet":      "{[kubelet.service] []}",
		"etcd":         "{[] [etcd]}",
		"etcd.service": "{[etcd.service] []}",
		"dbus.socket":  "{[dbus.socket] []}",
		"coven-*":      "{[coven-master.service coven-api-proxy.service] []}",
		"kube*":        "{[kubelet.service] [kube-apiserver]}",
	} {
		if got := fmt.Sprint(mastersServices.pick(name)); got != want {
			t.Errorf("%s picks %s, want %s", name, got, want)
		}
	}
}

func TestAServiceThatNoMachineHasIsRefused(t *testing.T) {
	for name, want := range map[string]string{"etcd": "<nil>", "apiserver": `did you mean "kube-apiserver"`, "nginx": "choose from etcd, kube-apiserver", "[": "no machine"} {
		if err := checkServices([]string{"kubelet", name}, []services{{}, mastersServices}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", name, err, want)
		}
	}
}
