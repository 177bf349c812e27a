package format

import (
	"bytes"
	"errors"
	"testing"

	"coven/test/fuzzing"
)

func FuzzDecode(f *testing.F) {
	type document struct {
		APIVersion string              `json:"apiVersion"`
		Count      uint64              `json:"count"`
		Parts      map[string]document `json:"parts,omitempty"`
	}
	f.Add([]byte(`{"apiVersion":"coven/v1","count":1,"parts":{"a":{"count":2,"newer":[null]}}}`))
	f.Add([]byte(`{"apiVersion":"coven/v2","count":"many"}`))
	f.Add([]byte(`{"apiversion":"coven/v1"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		v, unknown, err := Decode[document](data)
		if errors.Is(err, ErrNewer) != errors.Is(Check(data), ErrNewer) || errors.Is(Refuse(unknown), ErrNewer) != (len(unknown) > 0) {
			t.Fatalf("Decode says %v of %v, and Check %v", err, unknown, Check(data))
		}
		if err != nil {
			return
		}
		written := fuzzing.JSON(t, v)
		again, unknown, err := Decode[document](written)
		if v.APIVersion != Version || err != nil || unknown != nil || !bytes.Equal(fuzzing.JSON(t, again), written) {
			t.Errorf("%+v comes back as %+v, with %v, %v", v, again, unknown, err)
		}
	})
}
