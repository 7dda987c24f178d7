package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"

	"github.com/relay/relay/hop"
	"github.com/relay/relay/internal/testkit/partner"
	"github.com/relay/relay/internal/testkit/workload"
)

// Each plant's orders are a group, and must arrive in the order in which they were sent.
const plants = 8

// order returns an EDIFACT interchange with one purchase order.
func order(number int) workload.Message {
	plant := number%plants + 1
	return workload.Message{
		ID: fmt.Sprintf("order-%d", number), Group: fmt.Sprintf("plant-%d", plant),
		Payload: fmt.Appendf(nil, "UNB+UNOC:3+ACME+ERP+260105:0900+%[1]d'UNH+1+ORDERS:D:96A:UN'BGM+220+PO%06[1]d+9'DTM+137:20260105:102'"+
			"NAD+DP+PLANT%[2]d::92'LIN+1++BOLT-M8:SA'QTY+21:%[3]d'UNS+S'UNT+8+1'UNZ+1+%[1]d'", number, plant, 10*(number%50+1)),
	}
}

// A trader is the partner acme, who talks only to the edge.
type trader struct {
	client  *partner.Client
	history *workload.History
	sent    int
}

func (t *trader) sendUpTo(ctx context.Context, last int) error {
	for ; t.sent < last; t.sent++ {
		document := order(t.sent + 1)
		t.history.Sent(document)
		if _, err := t.client.Send(ctx, "erp", document); err != nil {
			return fmt.Errorf("sending %s: %w", document.ID, err)
		}
		t.history.Acknowledged(document.ID)
	}
	return nil
}

// awaitOutcomes returns once the edge shows all that was sent as delivered.
func (t *trader) awaitOutcomes(ctx context.Context) error {
	for i := range t.sent {
		id := order(i + 1).ID
		if err := t.client.AwaitDelivered(ctx, id); err != nil {
			return err
		}
		t.history.Told(id, workload.Delivered)
	}
	return nil
}

func trade(ctx context.Context, out io.Writer, n *network, erp *erp, documents int) error {
	hub := n.nodes["hub"]
	acme := &trader{client: partner.New(n.nodes["edge"].URL, n.acmeToken), history: &erp.history}
	// The first order shows that every link is up, so that the kill strikes flowing traffic.
	if err := acme.sendUpTo(ctx, 1); err != nil {
		return err
	}
	if err := acme.awaitOutcomes(ctx); err != nil {
		return err
	}

	if err := acme.sendUpTo(ctx, documents/2); err != nil {
		return err
	}
	hub.Kill()
	_, received := erp.history.Progress()
	fmt.Fprintf(out, "Killed the hub with SIGKILL: %d orders were sent, and %d had arrived.\n", acme.sent, received)
	stranded := order(acme.sent + 1)
	if err := acme.sendUpTo(ctx, documents*3/4); err != nil {
		return err
	}
	fmt.Fprintf(out, "The edge took %d more without it. Starting the hub again.\n", acme.sent-documents/2)
	if err := hub.Restart(ctx); err != nil {
		return err
	}
	if err := acme.sendUpTo(ctx, documents); err != nil {
		return err
	}

	if receipt, err := acme.client.Send(ctx, "erp", stranded); err != nil {
		return err
	} else if !receipt.Duplicate {
		return fmt.Errorf("the edge took %s twice", stranded.ID)
	}
	fmt.Fprintf(out, "Sent %s a second time, and the edge knew it for a repeat.\n", stranded.ID)
	if err := acme.awaitOutcomes(ctx); err != nil {
		return err
	}
	if err := printTrail(ctx, out, n, stranded.ID); err != nil {
		return err
	}

	v := erp.history.Verdict()
	fmt.Fprintf(out, "\nAcknowledged %d, received %d in %d calls; lost %d, doubled %d, out of order %d, altered %d.\n",
		v.Acknowledged, v.Received, erp.calls.Load(), len(v.Lost), len(v.Doubled), len(v.Reordered), len(v.Altered))
	return v.Err()
}

func printTrail(ctx context.Context, out io.Writer, n *network, id string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, n.nodes["edge"].URL+"/v1/messages/"+id, nil)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+n.acmeToken)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("asked for the trail of %s, the edge answers %s", id, response.Status)
	}
	var status struct{ Trail []hop.Event }
	if err := json.NewDecoder(response.Body).Decode(&status); err != nil {
		return fmt.Errorf("reading the trail of %s: %w", id, err)
	}
	fmt.Fprintf(out, "\nThe trail of %s, sent while the hub was dead, as the partner sees it at the edge:\n", id)
	for _, event := range status.Trail {
		fmt.Fprintf(out, "  %s  %-6s  %s\n", event.At.Format("15:04:05.000"), event.Node, event.Event)
	}
	return nil
}
