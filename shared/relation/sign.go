// Package relation holds what units tell each other: one signed record for each unit,
// and the store that merges those records with the model's ledger. It does no I/O.
package relation

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"

	"coven/shared/format"
	"coven/shared/ledger"
)

// Limits on what a unit accepts from others.
const (
	MaxRecordBytes = 16 << 10
	// MaxEarlyRecords bounds the records kept for grants that have yet to arrive.
	MaxEarlyRecords = 256
)

var recordKind = ledger.Kind{Name: "record", MaxBytes: MaxRecordBytes}

// Sign signs the record with its unit's key, for use in one model.
func (r Record) Sign(model ledger.Key, unit ed25519.PrivateKey) (ledger.Signed, error) {
	r.APIVersion = ledger.APIVersion
	body, err := json.Marshal(r)
	if err != nil {
		return nil, fmt.Errorf("cannot encode the record: %w", err)
	}
	return recordKind.Sign(model, unit, body)
}

// OpenRecord returns the record in s, if the key that it names signed it.
// Only the ledger can tell whether that key belongs to the unit.
func OpenRecord(model ledger.Key, s ledger.Signed) (Record, error) {
	body, err := recordKind.Body(s)
	if err != nil {
		return Record{}, err
	}
	// Unknown fields may be dropped, since no other unit ever signs this record again.
	r, _, err := format.Decode[Record](body)
	if err == nil {
		// Go reads some times that it cannot write, and one would spoil the whole status.
		_, err = r.Status.Since.MarshalJSON()
	}
	if err != nil {
		return Record{}, fmt.Errorf("cannot decode a record: %w", err)
	}
	if err := recordKind.Verify(model, r.Key, s); err != nil {
		return Record{}, err
	}
	return r, nil
}
