// Package format reads the documents that Coven stores and gossips, and tells
// those of a newer Coven from damaged ones. It does no I/O.
package format

import (
	"errors"
	"fmt"
	"strings"

	strictjson "sigs.k8s.io/json"
)

// Version is the apiVersion that this Coven reads and writes. Within a version,
// a format only gains fields.
const Version = "coven/v1"

// ErrNewer marks a document that this Coven must not rewrite.
var ErrNewer = errors.New("use a newer Coven")

// Check refuses a document of another version. It reads nothing but the version,
// since a later one may give the other fields other types.
func Check(document []byte) error {
	var head struct {
		APIVersion string `json:"apiVersion"`
	}
	switch err := strictjson.UnmarshalCaseSensitivePreserveInts(document, &head); {
	case err != nil:
		return fmt.Errorf("it is damaged: %w", err)
	case head.APIVersion == "":
		return errors.New("it is damaged: it has no apiVersion")
	case head.APIVersion != Version:
		return fmt.Errorf("it has apiVersion %.40q and this Coven reads %s; %w", head.APIVersion, Version, ErrNewer)
	}
	return nil
}

// Decode reads a document of this version. unknown names the fields that T lacks,
// which writing v out again would drop.
func Decode[T any](document []byte) (v T, unknown []string, err error) {
	if err := Check(document); err != nil {
		return v, nil, err
	}
	faults, err := strictjson.UnmarshalStrict(document, &v, strictjson.DisallowUnknownFields)
	if err != nil {
		return v, nil, fmt.Errorf("it is damaged: %w", err)
	}
	for _, fault := range faults {
		if field, ok := errors.AsType[strictjson.FieldError](fault); ok {
			unknown = append(unknown, "field "+field.FieldPath())
		}
	}
	return v, unknown, nil
}

// Refuse is the error for a document with unknown parts, and nil if it has none.
func Refuse(unknown []string) error {
	if len(unknown) == 0 {
		return nil
	}
	return fmt.Errorf("it has %.200s, which this Coven does not know; %w", strings.Join(unknown, ", "), ErrNewer)
}
