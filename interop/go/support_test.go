// Package interop runs Apache's Go client against the broker that scripts/interop has started.
package interop

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rocketmq "github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	brokerAddress = "127.0.0.1:10911"
	patience      = 90 * time.Second
)

var (
	nameServers = []string{"127.0.0.1:9876"}
	names       atomic.Int32
	// One for all tests, because every admin client shares the same connections.
	adminClient admin.Admin
)

func TestMain(m *testing.M) {
	err := rlog.SetOutputPath(filepath.Join(os.Getenv("INTEROP_DIR"), "client.log"))
	if err == nil {
		adminClient, err = admin.NewAdmin(admin.WithResolver(primitive.NewPassthroughResolver(nameServers)))
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
	m.Run()
}

func name(t *testing.T, kind string) string {
	return fmt.Sprintf("%s-%s%d", t.Name(), kind, names.Add(1))
}

func eventually(t *testing.T, assertions func(*assert.CollectT)) {
	t.Helper()
	require.EventuallyWithT(t, assertions, patience, 100*time.Millisecond)
}

func awaitQueues(t *testing.T, topic string) (queues []*primitive.MessageQueue) {
	t.Helper()
	eventually(t, func(c *assert.CollectT) {
		var err error
		queues, err = adminClient.FetchPublishMessageQueues(t.Context(), topic)
		assert.NoError(c, err)
		assert.NotEmpty(c, queues)
	})
	return queues
}

func createTopic(t *testing.T, topic string, queues int) string {
	t.Helper()
	require.NoError(t, adminClient.CreateTopic(t.Context(), admin.WithTopicCreate(topic),
		admin.WithBrokerAddrCreate(brokerAddress), admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
	require.Len(t, awaitQueues(t, topic), queues)
	return topic
}

func newTopic(t *testing.T, queues int) string {
	t.Helper()
	return createTopic(t, name(t, "topic"), queues)
}

type client interface {
	Start() error
	Shutdown() error
}

func start(t *testing.T, c client) {
	t.Helper()
	require.NoError(t, c.Start())
	t.Cleanup(func() { assert.NoError(t, c.Shutdown()) })
}

func producerOptions(t *testing.T, more ...producer.Option) []producer.Option {
	return append([]producer.Option{
		producer.WithNameServer(nameServers),
		producer.WithGroupName(name(t, "producers")),
		producer.WithInstanceName(name(t, "client")),
		producer.WithSendMsgTimeout(patience),
		producer.WithRetry(0),
	}, more...)
}

func newProducer(t *testing.T, options ...producer.Option) rocketmq.Producer {
	t.Helper()
	p, err := rocketmq.NewProducer(producerOptions(t, options...)...)
	require.NoError(t, err)
	start(t, p)
	return p
}

func message(topic, body string) *primitive.Message {
	return primitive.NewMessage(topic, []byte(body))
}

func send(t *testing.T, p rocketmq.Producer, batch ...*primitive.Message) *primitive.SendResult {
	t.Helper()
	result, err := p.SendSync(t.Context(), batch...)
	require.NoError(t, err)
	require.Equal(t, primitive.SendOK, result.Status)
	return result
}

func consumerOptions(t *testing.T, more ...consumer.Option) []consumer.Option {
	return append([]consumer.Option{
		consumer.WithNameServer(nameServers),
		consumer.WithGroupName(name(t, "group")),
		consumer.WithInstance(name(t, "client")),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, more...)
}

// delivery copies the count, which the client raises in place.
type delivery struct {
	*primitive.MessageExt
	attempt int32
	at      time.Time
}

// inbox keeps every delivery, and answers with its verdict, or else with success.
type inbox struct {
	selector consumer.MessageSelector
	verdict  func(*primitive.MessageExt) consumer.ConsumeResult

	mutex    sync.Mutex
	received []delivery
}

func (in *inbox) listen(t *testing.T, topic string, options ...consumer.Option) rocketmq.PushConsumer {
	t.Helper()
	c, err := rocketmq.NewPushConsumer(consumerOptions(t, options...)...)
	require.NoError(t, err)
	require.NoError(t, c.Subscribe(topic, in.selector, in.consume))
	start(t, c)
	return c
}

func listen(t *testing.T, topic string, options ...consumer.Option) *inbox {
	t.Helper()
	in := &inbox{}
	in.listen(t, topic, options...)
	return in
}

func (in *inbox) consume(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
	in.mutex.Lock()
	in.received = append(in.received, delivery{batch[0], batch[0].ReconsumeTimes, time.Now()})
	in.mutex.Unlock()
	if in.verdict == nil {
		return consumer.ConsumeSuccess, nil
	}
	return in.verdict(batch[0]), nil
}

func (in *inbox) deliveries() []delivery {
	in.mutex.Lock()
	defer in.mutex.Unlock()
	return slices.Clone(in.received)
}

func (in *inbox) bodies() (bodies []string) {
	for _, each := range in.deliveries() {
		bodies = append(bodies, string(each.Body))
	}
	return bodies
}

// await returns the deliveries once they are just these, in any order.
func (in *inbox) await(t *testing.T, bodies ...string) []delivery {
	t.Helper()
	eventually(t, func(c *assert.CollectT) { assert.ElementsMatch(c, bodies, in.bodies()) })
	return in.deliveries()
}

func numbered(prefix string, count int) (bodies []string) {
	for number := range count {
		bodies = append(bodies, fmt.Sprintf("%s-%04d", prefix, number))
	}
	return bodies
}
