package engine

import (
	"maps"
	"slices"
	"strings"

	"github.com/relay/relay/internal/store"
)

// An AS4 pull is named by its place in a list, so a change of the list can give the name to another channel.
const (
	// channelRead, with a source's name, is the checkpoint that holds the channel which it last read.
	channelRead = "engine/channel/"
	// unreadChannel, with a channel, names the stored pause of one that no source reads.
	unreadChannel = "channel/"
)

// followChannels has each pause stay with its channel, whichever source reads that now.
func (c *change) followChannels() {
	for _, checkpoint := range c.CheckpointNames(channelRead) {
		source, channel := strings.TrimPrefix(checkpoint, channelRead), string(c.Checkpoint(checkpoint))
		if channel != c.rules.Channels[source] {
			c.PutCheckpoint(checkpoint, nil)
			c.movePause(linkName(Source, source), unreadChannel+channel)
		}
	}
	for _, source := range slices.Sorted(maps.Keys(c.rules.Channels)) {
		if channel := c.rules.Channels[source]; len(c.Checkpoint(channelRead+source)) == 0 {
			c.PutCheckpoint(channelRead+source, []byte(channel))
			c.movePause(unreadChannel+channel, linkName(Source, source))
		}
	}
}

func (c *change) movePause(from, to string) {
	if state := c.Link(from); state.Paused {
		c.putLinkState(from, store.Link{})
		c.putLinkState(to, state)
	}
}

func (c *change) putLinkState(name string, state store.Link) {
	if control := c.engine.links.get(name); control != nil {
		control.set(c, state, false)
	} else {
		c.PutLink(name, state)
	}
}
