package gossip

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/memberlist"

	"coven/shared/relation"
)

// A message is one of these bytes, then its body.
const (
	recordMessage byte = iota + 1 // a relation.Signed record
	noticeMessage                 // an offer: the sender has this
	digestMessage                 // an offer: the sender has only this, and wants the rest
	batchMessage                  // a relation.Batch
)

type offer struct {
	From   relation.Unit   `json:"from"`
	Digest relation.Digest `json:"digest"`
}

func encode[T offer | relation.Batch](kind byte, body T) []byte {
	// Neither type holds a value that JSON cannot encode.
	data, _ := json.Marshal(body)
	return append([]byte{kind}, data...)
}

// announce passes on what the store took, from whatever source.
func (p *Pool) announce(u relation.Update) {
	message := append([]byte{recordMessage}, u.Signed...)
	if u.Unit == "" || len(message) > inlineBytes {
		message = encode(noticeMessage, offer{From: p.cfg.Unit, Digest: u.Digest})
	}
	p.broadcasts.QueueBroadcast(broadcast{writer: "about " + string(u.Unit), message: message})
}

func (p *Pool) digest() []byte {
	return encode(digestMessage, offer{From: p.cfg.Unit, Digest: p.cfg.Store.Digest()})
}

func (p *Pool) receive(message []byte) {
	// A removed unit's last record may still be going round.
	if err := p.handle(message[0], message[1:]); errors.Is(err, relation.ErrNoGrant) {
		p.cfg.Log.Debug("gossip refused", "error", err)
	} else if err != nil {
		p.refuse(err)
	}
}

func (p *Pool) refuse(err error) {
	p.complain.Do(func() { p.cfg.Log.Warn("gossip refused", "error", err) })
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
	case noticeMessage, digestMessage:
		var o offer
		if err := json.Unmarshal(body, &o); err != nil {
			return fmt.Errorf("cannot decode a digest: %w", err)
		}
		if kind == digestMessage {
			p.answer(o)
		} else if store.Behind(o.Digest) && p.firstNotice(o.Digest) {
			p.send(o.From, p.digest())
		}
	}
	// A kind that a newer agent added is passed over.
	return nil
}

// answer sends a peer what it lacks. A removed unit gets only the ledger,
// which tells it so.
func (p *Pool) answer(o offer) {
	b := p.cfg.Store.Since(o.Digest)
	if p.cfg.Store.Ledger().IsRevoked(o.From) {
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
		p.send(o.From, encode(batchMessage, b))
	}
}

// firstNotice keeps the copies of one notice, which arrive together from
// several peers, from each causing a fetch.
func (p *Pool) firstNotice(d relation.Digest) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	notice := fmt.Sprint(d)
	if notice == p.askedOf && time.Since(p.asked) < p.cfg.Timing.Gossip {
		return false
	}
	p.asked, p.askedOf = time.Now(), notice
	return true
}

func (p *Pool) send(to relation.Unit, message []byte) {
	select {
	case p.outbox <- letter{to, message}:
	default:
		p.refuse(fmt.Errorf("the limit of %d unsent answers is reached", queueLength))
	}
}

// broadcast is a queued message. A later one about the same writer replaces it.
type broadcast struct {
	writer  string
	message []byte
}

var _ memberlist.NamedBroadcast = broadcast{}

func (b broadcast) Name() string    { return b.writer }
func (b broadcast) Message() []byte { return b.message }
func (b broadcast) Finished()       {}

func (b broadcast) Invalidates(other memberlist.Broadcast) bool {
	named, ok := other.(memberlist.NamedBroadcast)
	return ok && named.Name() == b.writer
}
