package kube

import (
	"errors"
	"regexp"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// The API server gives these failures no reason of their own, so its words are all there is to go by.
// A webhook's refusal may quote anything, so each pattern is tied to the start of the message.
var (
	unansweredWebhook    = regexp.MustCompile(`^(?:Internal error occurred: )?failed calling webhook ("[^"]+")`)
	unansweredConversion = regexp.MustCompile(`^(?:Internal error occurred: |failed to [\w ]+: )*conversion webhook for [^ ]+, Kind=(\w+) failed`)
)

// unservedResource is the API server's answer for a kind whose CustomResourceDefinition is not established.
const unservedResource = "the server could not find the requested resource"

// Starting reports whether a call failed for want of a webhook or a CustomResourceDefinition that may
// still be starting, and names what to wait for. The caller bounds the wait, since neither may ever start.
func Starting(err error) (what string, starting bool) {
	if unknown, ok := errors.AsType[unknownKindError](err); ok {
		// No CustomResourceDefinition can add a kind to a group without a dot, such as apps.
		if group, _, _ := strings.Cut(unknown.apiVersion, "/"); !strings.Contains(group, ".") {
			return "", false
		}
		return "the CustomResourceDefinition of " + unknown.kind, true
	}
	failure, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		return "", false
	}
	message := failure.Status().Message
	if match := unansweredWebhook.FindStringSubmatch(message); match != nil {
		return "webhook " + match[1], true
	}
	if match := unansweredConversion.FindStringSubmatch(message); match != nil {
		return "the conversion webhook of " + match[1], true
	}
	if apierrors.IsNotFound(err) && strings.HasPrefix(message, unservedResource) {
		return "a CustomResourceDefinition", true
	}
	return "", false
}
