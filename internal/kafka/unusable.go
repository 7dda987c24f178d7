package kafka

import "context"

// Recovery writes to the state topic and reads it, and all links of all nodes share that topic. So a link
// whose only topic is missing or denied recovers only if it owes that, however often it tries again.

// recoverToSend is recover, and fails if messages wait for a topic that cannot be written.
// They are then not offered, which would put them in doubt and so call for another recovery.
func (s *session) recoverToSend(ctx context.Context) error {
	owed, err := s.owesRecovery()
	if err != nil {
		return err
	}
	if owed {
		if err := s.recover(ctx); err != nil {
			return err
		}
		return s.checkOnlyTopic(ctx)
	}
	if err := s.checkOnlyTopic(ctx); err != nil {
		return err
	}
	return s.recover(ctx)
}

// owesRecovery reports whether the link has something to put right, even if it sends nothing.
func (l *Link) owesRecovery() (bool, error) {
	leftOpen, err := l.checkpoints.Load(l.unfinishedKey)
	confirmed, offered := l.stream.Marks()
	return confirmed < offered || l.stream.Position() != nil || len(leftOpen) > 0, err
}

func (l *Link) checkOnlyTopic(ctx context.Context) error {
	if l.options.Topic == "" {
		return nil
	}
	if queued, _, err := l.stream.Unsettled(); !queued || err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	client, err := l.cluster.connect(ctx)
	if err != nil {
		return err
	}
	defer client.Close()
	_, err = l.findTopic(ctx, client, l.options.Topic)
	return err
}
