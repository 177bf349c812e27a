package kube

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

var (
	schemaFault   = regexp.MustCompile(`(\.[A-Za-z][\w.-]*): (field not declared in schema|expected \w+)`)
	webhookDenial = regexp.MustCompile(`(?s)^admission (webhook "[^"]+") denied the request:? (.*)`)
	policyDenial  = regexp.MustCompile(`(?s)is forbidden: (ValidatingAdmissionPolicy '[^']+') (?:with binding '[^']+' )?denied request: (.*)`)
)

// Denial reports whether a webhook or an admission policy refused a call, and names it. Its words may quote the object.
func Denial(err error) (who, words string, denied bool) {
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		for _, denial := range []*regexp.Regexp{webhookDenial, policyDenial} {
			if match := denial.FindStringSubmatch(refusal.Status().Message); match != nil {
				return match[1], match[2], true
			}
		}
	}
	return "", "", false
}

// RedactRefusal rewrites the API's refusal of an object without the values that it quotes, which may be secret.
func RedactRefusal(err error) error {
	refusal, ok := errors.AsType[*apierrors.StatusError](err)
	if _, starting := Starting(err); !ok || starting || IsNotFound(err) {
		return err
	}
	status := refusal.Status()
	var faults []string
	if details := status.Details; details != nil && apierrors.IsInvalid(err) {
		for _, cause := range details.Causes {
			faults = append(faults, fmt.Sprintf("%s: %s", cause.Field, cause.Type))
		}
	}
	if match := schemaFault.FindString(status.Message); match != "" && isSchemaError(err) {
		faults = append(faults, match)
	}
	cause := cmp.Or(strings.Join(faults, ", "), string(status.Reason), fmt.Sprint("status ", status.Code))
	return fmt.Errorf("the API refuses it (%.300s); see why with kubectl: apply --server-side --dry-run=server -f FILE", cause)
}
