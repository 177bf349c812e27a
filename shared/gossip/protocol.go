package gossip

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"coven/shared/ledger"
	"coven/shared/relation"
)

// A message is one of these bytes, then its body.
const (
	recordMessage byte = iota + 1 // a relation.Signed record
	noticeMessage                 // an offer: the sender has this
	digestMessage                 // an offer: the sender has only this, and wants the rest
	batchMessage                  // a relation.Batch
	wantMessage                   // an offer: the sender has this, and wants what is newer of just these
)

// takesWants is every unit's memberlist metadata. An agent of the first release sends wantMessage only to peers
// that have it.
const takesWants byte = 1

type offer struct {
	From   ledger.Unit     `json:"from"`
	Digest relation.Digest `json:"digest"`
}

func encode[T offer | relation.Batch](kind byte, body T) []byte {
	// Neither type holds a value that JSON cannot encode.
	data, _ := json.Marshal(body)
	return append([]byte{kind}, data...)
}

func (p *Pool) digest() []byte {
	return encode(digestMessage, offer{From: p.cfg.Unit, Digest: p.cfg.Store.Digest()})
}

func (p *Pool) receive(message []byte) {
	// A removed unit's last record may still be circulating, which is not worth a warning.
	if err := p.handle(message[0], message[1:]); errors.Is(err, relation.ErrNoGrant) {
		p.cfg.Log.Debug("gossip refused", "error", err)
	} else if err != nil {
		p.refuse(err)
	}
}

func (p *Pool) refuse(err error) {
	p.refusalLog.Do(func() { p.cfg.Log.Warn("gossip refused", "error", err) })
}

func (p *Pool) handle(kind byte, body []byte) error {
	store := p.cfg.Store
	switch kind {
	case recordMessage:
		return store.MergeRecord(body)
	case batchMessage:
		var b relation.Batch
		if err := json.Unmarshal(body, &b); err != nil {
			return fmt.Errorf("cannot decode a batch: %w", err)
		}
		return store.Merge(b)
	case noticeMessage, digestMessage, wantMessage:
		var o offer
		if err := json.Unmarshal(body, &o); err != nil {
			return fmt.Errorf("cannot decode a digest: %w", err)
		}
		switch {
		case kind == digestMessage:
			p.answer(o.From, store.Since(o.Digest))
		case kind == wantMessage:
			p.answer(o.From, store.Supply(o.Digest))
		case store.Behind(o.Digest):
			p.fetch(o)
		}
	}
	// A kind that a newer agent added is ignored.
	return nil
}

// answer sends a peer what it lacks. A removed unit gets only the ledger,
// which tells it so.
func (p *Pool) answer(to ledger.Unit, b relation.Batch) {
	if p.cfg.Store.Ledger().IsRevoked(to) {
		b.Records = nil
	}
	size := 0
	for i, r := range b.Records {
		if size += len(r); size > answerBytes {
			// The rest comes with the next exchange.
			b.Records = b.Records[:i]
			break
		}
	}
	if b.Ledger != nil || len(b.Records) > 0 {
		p.send(to, encode(batchMessage, b))
	}
}

// fetch requests what a notice announces. Copies of one notice from several peers cause a single fetch. Many
// notices in one round mean that this unit is far behind, so it starts one full sync instead.
func (p *Pool) fetch(o offer) {
	if time.Since(p.roundStart) >= p.cfg.Timing.Gossip {
		p.roundStart, p.fetched = time.Now(), nil
	}
	notice := fmt.Sprint(o.Digest)
	if len(p.fetched) > wantsPerRound || slices.Contains(p.fetched, notice) {
		return
	}
	p.fetched = append(p.fetched, notice)
	if len(p.fetched) <= wantsPerRound {
		p.send(o.From, encode(wantMessage, offer{From: p.cfg.Unit, Digest: p.cfg.Store.Want(o.Digest)}))
	} else {
		p.send(o.From, p.digest())
	}
}

func (p *Pool) send(to ledger.Unit, message []byte) {
	select {
	case p.outbox <- outgoing{to, message}:
	default:
		p.refuse(fmt.Errorf("the limit of %d unsent answers is reached", queueLength))
	}
}
