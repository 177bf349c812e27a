package extras

import (
	"encoding/base64"
	"errors"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"coven/master-agent/internal/kube"
	"coven/shared/dump"
	"coven/shared/health"
)

const (
	// startTimeout is the time that a webhook or a definition has to start serving. Its image may have to be pulled first.
	startTimeout = 5 * time.Minute
	// failureGrace is the time in which any other failure may pass, as when another set has yet to make a namespace.
	failureGrace = 30 * time.Second
)

const (
	codeStarting health.Code = "manifests-waiting"
	codeDenied   health.Code = "manifests-denied"
	codeStuck    health.Code = "manifests-stuck"
)

// deniedError is a webhook's or an admission policy's refusal of an object.
type deniedError struct{ who, words string }

func (e deniedError) Error() string { return fmt.Sprintf("%s refuses it: %.700s", e.who, e.words) }

// explain words the failure to apply an object. Only a webhook's own words may quote the object, and never a Secret's data.
func explain(err error, o object) error {
	who, words, denied := kube.Denial(err)
	if !denied {
		return kube.RedactRefusal(err)
	}
	var redactor dump.Redactor
	if secret, err := o.open(); err == nil && o.id.GroupKind == secretKind {
		// The API refuses data of any other form before it asks a webhook.
		data, _, _ := unstructured.NestedStringMap(secret.Object, "data")
		for _, encoded := range data {
			value, _ := base64.StdEncoding.DecodeString(encoded)
			redactor.Add(string(value))
		}
	}
	return deniedError{who, redactor.Text(words)}
}

// conditionOf decides how to report a set that has been failing for some time.
func conditionOf(option string, err error, failing time.Duration) health.Condition {
	what, starting := kube.Starting(err)
	_, denied := errors.AsType[deniedError](err)
	_, finalizing := errors.AsType[finalizingError](err)
	switch {
	case denied:
		return health.Blocked(codeDenied, "option %s: %v", option, err).WithFix("change the object, or what refuses it")
	case starting && failing < startTimeout:
		return health.Waiting(codeStarting, "option %s: waiting for %s to start: %v", option, what, err)
	case starting:
		return health.Blocked("", "option %s: %s has not started in %s: %v", option, what, startTimeout, err).WithFix("look at the pods that should serve it")
	case finalizing || errors.Is(err, errSuperseded) || failing < failureGrace:
		return health.Waiting("", "option %s: %v", option, err)
	}
	return health.Blocked("", "option %s: %v", option, err)
}
