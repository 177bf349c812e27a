package security

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"coven/shared/inspect"
)

func programsOf(n Node) []inspect.Program { return slices.Sorted(maps.Keys(n.Processes)) }

// unauthorized is not met by 403: that means the stranger was let in as a user, whom one binding can give rights.
func unauthorized(status int) bool { return status == http.StatusUnauthorized }

func noSession(status int) bool { return status == 0 }

// refusesStrangers judges the answers of a program's TLS ports to requests with no credentials.
func refusesStrangers(program inspect.Program, refused func(status int) bool) func(Node) []finding {
	return func(n Node) (found []finding) {
		for _, port := range n.Processes[program].Ports {
			for _, a := range port.Answers {
				outcome := fmt.Sprintf("with %d", a.Status)
				if noSession(a.Status) {
					outcome = "by ending the TLS session"
				}
				found = append(found, find(refused(a.Status), "%s on port %d answers an anonymous GET %s %s", program, port.Address.Port(), a.Path, outcome))
			}
		}
		return orElse(found, bad("%s has no port with TLS", program))
	}
}

// controllersRefuseStrangers takes 403 too, since these programs cannot turn anonymous users off.
func controllersRefuseStrangers(n Node) []finding {
	refused := func(status int) bool { return unauthorized(status) || status == http.StatusForbidden }
	return append(refusesStrangers(inspect.ControllerManager, refused)(n), refusesStrangers(inspect.Scheduler, refused)(n)...)
}

// reached lists the programs that other machines call.
var reached = []inspect.Program{inspect.APIServer, inspect.Etcd, inspect.Kubelet}

func openPorts(n Node) (found []finding) {
	for _, program := range programsOf(n) {
		for _, port := range n.Processes[program].Ports {
			switch number := port.Address.Port(); {
			case port.Address.Addr().IsLoopback():
			case port.TLS == nil:
				found = append(found, bad("%s offers port %d to the network without TLS", program, number))
			default:
				found = append(found, find(slices.Contains(reached, program), "%s offers port %d to the network, with TLS", program, number))
			}
		}
	}
	if config := n.Processes[inspect.KubeProxy].Config; config != nil {
		address := cmp.Or(config.MetricsBindAddress, "127.0.0.1:10249")
		// The port may be left out.
		withPort, _ := netip.ParseAddrPort(address)
		bare, _ := netip.ParseAddr(address)
		found = append(found, find(withPort.Addr().IsLoopback() || bare.IsLoopback(), "kube-proxy serves its metrics without TLS at %s", address))
	}
	return found
}

// handshakes finds each TLS port for which accepted names something. refused says what the others turned down.
func handshakes(n Node, accepted func(inspect.TLS) string, refused string) (found []finding) {
	var sound []string
	for _, program := range programsOf(n) {
		for _, port := range n.Processes[program].Ports {
			if port.TLS == nil {
				continue
			}
			name := fmt.Sprintf("%s on port %d", program, port.Address.Port())
			if terms := accepted(*port.TLS); terms != "" {
				found = append(found, bad("%s agreed to %s", name, terms))
			} else if !slices.Contains(sound, name) {
				sound = append(sound, name)
			}
		}
	}
	if sound != nil {
		found = append(found, good("%s refused %s", strings.Join(sound, ", "), refused))
	}
	return found
}

func tlsVersions(n Node) []finding {
	return handshakes(n, func(t inspect.TLS) string { return t.OldVersion }, "TLS 1.0 and 1.1")
}

func tlsCiphers(n Node) []finding {
	return handshakes(n, func(t inspect.TLS) string { return t.WeakCipher }, "every weak cipher")
}

// validCertificates leaves out the controllers, which sign their own certificates and which nobody verifies.
func validCertificates(c Cluster, r *Result) {
	onNodes(func(n Node) (found []finding) {
		for _, program := range reached {
			for _, port := range n.Processes[program].Ports {
				if port.TLS != nil {
					found = append(found, find(port.TLS.NotAfter.After(c.Time), "%s presents a certificate that ends on %s", program, port.TLS.NotAfter.UTC().Format(time.DateOnly)))
				}
			}
		}
		return found
	})(c, r)
}
