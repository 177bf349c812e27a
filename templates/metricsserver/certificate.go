package metricsserver

import (
	"encoding/json"
	"fmt"

	"coven/templates/addon"
)

// The values of the option metrics-certificate.
const (
	verified   = "verified"
	unverified = "unverified"
)

// selfSigned has each pod make its own certificate, for which no authority can vouch.
var selfSigned = []addon.Patch{
	{Kind: "Secret", Name: secret, Drop: true},
	{Kind: "APIService", Name: "v1beta1.metrics.k8s.io", Merge: json.RawMessage(`{"spec": {"caBundle": null, "insecureSkipTLSVerify": true}}`)},
	{Kind: "Deployment", Name: name, Merge: json.RawMessage(`{"spec": {"template": {"spec": {
		"volumes": [{"name": "certificates", "secret": null, "emptyDir": {"medium": "Memory"}}]}}}}`)},
}

func parseCertificate(value string) (addon.Change, error) {
	switch value {
	case verified:
		return addon.Change{}, nil
	case unverified:
		return addon.Change{Patches: selfSigned}, nil
	}
	return addon.Change{}, fmt.Errorf("%q is neither %s nor %s", value, verified, unverified)
}
