package ingress

import (
	"strings"
	"testing"
)

func TestTheObjectsHaveTheDeclaredNames(t *testing.T) {
	for _, want := range []string{
		"image: " + Image + "\n", "k8s-app: " + Addon.PodLabel + "\n", "value: " + Namespace + "/" + AddressService + "}",
		"kind: Service\nmetadata:\n  name: " + Service + "\n", "kind: Service\nmetadata:\n  name: " + AddressService + "\n",
		"kind: IngressClass\nmetadata:\n  name: " + Class + "\n", "kind: GatewayClass\nmetadata:\n  name: " + Class + "\n",
	} {
		if !strings.Contains(objects, want) {
			t.Errorf("objects.yaml lacks %q", want)
		}
	}
}
