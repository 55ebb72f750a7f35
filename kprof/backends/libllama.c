// What kprof needs of llama.cpp, behind plain arguments. It is compiled against each build's own headers,
// because the structs of llama.h change from one release to the next. libllama.py declares the same functions.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "ggml-alloc.h"
#include "ggml-backend.h"
#include "llama.h"

// The build

static char errors[2048];

static void keep_errors(enum ggml_log_level level, const char *text, void *unused) {
    if (level == GGML_LOG_LEVEL_ERROR) {
        fputs(text, stderr);
        strncat(errors, text, sizeof errors - strlen(errors) - 1);
    }
}

const char *kprof_errors(void) { return errors; }

// Whether defaults from the start to the end of the struct are where the headers say.
bool kprof_headers_match(void) {
    struct llama_context_params p = llama_context_default_params();
    return p.n_seq_max == 1 && p.n_threads > 0 && p.n_threads == p.n_threads_batch &&
           p.flash_attn_type == LLAMA_FLASH_ATTN_TYPE_AUTO && !p.cb_eval && p.type_k == GGML_TYPE_F16 &&
           p.type_v == GGML_TYPE_F16 && !p.abort_callback && !p.embeddings && p.offload_kqv && p.op_offload;
}

static ggml_backend_dev_t cpu(void) { return ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU); }

bool kprof_start(const char *folder) {
    llama_log_set(keep_errors, NULL);
    if (!cpu()) ggml_backend_load_all_from_path(folder);  // A release picks its backends at run time.
    if (!cpu()) ggml_backend_load_all();
    llama_backend_init();
    return cpu() != NULL;
}

bool kprof_is_gpu(ggml_backend_dev_t device) {
    enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
    return type != GGML_BACKEND_DEVICE_TYPE_CPU && type != GGML_BACKEND_DEVICE_TYPE_ACCEL;
}

static void *function_of(ggml_backend_dev_t device, const char *name) {
    return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name);
}

// As llama.cpp's own programs have. Without one, a build that lacks OpenMP starts threads for every graph.
ggml_threadpool_t kprof_threadpool(int threads) {
    struct ggml_threadpool_params params = ggml_threadpool_params_default(threads);
    ggml_threadpool_t (*new_pool)(struct ggml_threadpool_params *) = function_of(cpu(), "ggml_threadpool_new");
    return new_pool(&params);
}

static enum ggml_type type_named(const char *name) {
    int type = 0;
    while (type < GGML_TYPE_COUNT && !(ggml_type_name(type) && !strcmp(ggml_type_name(type), name))) type++;
    return type;
}

// The per-node callback

struct observer {
    // While counting: is shown each node, and again once it is computed if it returned true.
    bool (*inspect)(struct ggml_tensor *node, bool before);
    // While timing: a flag for each node of the step, and a start and an end for each flagged one.
    const bool *stops;
    int64_t *times_ns;
    int64_t nodes, seen, timed;
};

static int64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_RAW, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

// llama.cpp asks about nodes until one is wanted, computes them together, waits, and calls again.
static bool on_node(struct ggml_tensor *node, bool ask, void *data) {
    struct observer *o = data;
    if (o->inspect) return o->inspect(node, ask);
    if (!ask) {
        o->times_ns[o->timed++] = now_ns();
        return true;
    }
    int64_t index = o->seen++;
    if (index >= o->nodes) return false;
    if (o->timed % 2 == 0) o->times_ns[o->timed++] = now_ns();
    return o->stops[index];
}

struct tensor_info {
    const char *name, *op, *type;
    int64_t shape[4], strides[4];
    int64_t size_bytes;  // Of its elements alone, without the gaps of a view.
    int64_t flags;
    struct ggml_tensor *inputs[16];
};

void kprof_describe(const struct ggml_tensor *tensor, struct tensor_info *info) {
    *info = (struct tensor_info){tensor->name, ggml_op_name(tensor->op), ggml_type_name(tensor->type)};
    for (int i = 0; i < 4; i++) {
        info->shape[i] = tensor->ne[i];
        info->strides[i] = tensor->nb[i];
    }
    info->size_bytes = ggml_nelements(tensor) * ggml_type_size(tensor->type) / ggml_blck_size(tensor->type);
    info->flags = tensor->flags;
    for (int i = 0; i < GGML_MAX_SRC && i < 16; i++) info->inputs[i] = tensor->src[i];
}

// A model

// With no GPU, none is used: not even for the large matmuls of a prefill, which llama.cpp would send there.
struct llama_model *kprof_load(const char **paths, int count, ggml_backend_dev_t gpu, int gpu_layers) {
    static ggml_backend_dev_t devices[2];
    struct llama_model_params params = llama_model_default_params();
    devices[0] = gpu;
    params.devices = devices;
    params.n_gpu_layers = gpu ? gpu_layers : 0;
    errors[0] = 0;
    return llama_model_load_from_splits(paths, count, params);
}

struct llama_context *kprof_context(struct llama_model *model, int positions, int sequences, int threads,
                                    ggml_threadpool_t pool, int flash_attention, const char *type_k,
                                    const char *type_v, struct observer *observer) {
    struct llama_context_params params = llama_context_default_params();
    params.n_ctx = GGML_PAD(positions, 256) * sequences;
    params.n_seq_max = sequences;
    params.n_threads = params.n_threads_batch = threads;
    params.flash_attn_type = flash_attention;
    params.type_k = type_named(type_k);
    params.type_v = type_named(type_v);
    params.swa_full = false;  // As in llama-server and llama-bench.
    params.cb_eval = observer ? on_node : NULL;
    params.cb_eval_user_data = observer;
    errors[0] = 0;
    struct llama_context *context = llama_init_from_model(model, params);
    if (context) llama_attach_threadpool(context, pool, NULL);
    return context;
}

// `length` tokens for each sequence, from position `first`. Only the last of each gets logits.
int kprof_step(struct llama_context *context, const llama_token *tokens, int sequences, int length, int first) {
    int total = sequences * length, most = llama_n_batch(context), status = 0;
    struct llama_batch batch = llama_batch_init(total < most ? total : most, 0, 1);
    for (int i = 0; i < total && !status; i++) {
        int at = batch.n_tokens++;
        batch.token[at] = tokens[i];
        batch.pos[at] = first + i % length;
        batch.n_seq_id[at] = 1;
        batch.seq_id[at][0] = i / length;
        batch.logits[at] = i % length == length - 1;
        if (batch.n_tokens == most || i == total - 1) {
            status = llama_decode(context, batch);
            batch.n_tokens = 0;
        }
    }
    llama_synchronize(context);
    llama_batch_free(batch);
    return status;
}

// One matmul, for the ceilings

struct matmul {
    ggml_backend_t backend;
    struct ggml_context *weights_context, *context;
    ggml_backend_buffer_t weights_buffer, buffer;
    struct ggml_cgraph *graph;
};

void kprof_matmul_free(struct matmul *m) {
    ggml_backend_buffer_free(m->weights_buffer);
    ggml_backend_buffer_free(m->buffer);
    ggml_free(m->weights_context);
    ggml_free(m->context);
    ggml_backend_free(m->backend);
    free(m);
}

// Layout 0 is the device's plain one. The others are those into which llama.cpp repacks weights.
ggml_backend_buffer_type_t kprof_layout(ggml_backend_dev_t device, int index) {
    if (!index) return ggml_backend_dev_buffer_type(device);
    ggml_backend_dev_get_extra_bufts_t list = function_of(device, "ggml_backend_dev_get_extra_bufts");
    ggml_backend_buffer_type_t *layouts = list ? list(device) : NULL;
    return layouts ? layouts[index - 1] : NULL;
}

// With a few random rows, again and again: quantising is slow.
static void fill(struct ggml_tensor *tensor) {
    int64_t width = tensor->ne[0], rows = tensor->ne[1], distinct = rows < 61 ? rows : 61;
    size_t row_bytes = tensor->nb[1];
    float *values = malloc(distinct * width * sizeof(float));
    char *data = malloc(rows * row_bytes);
    for (int64_t i = 0; i < distinct * width; i++) values[i] = rand() / (float)RAND_MAX - 0.5f;
    ggml_quantize_chunk(tensor->type, values, data, 0, distinct, width, NULL);
    for (int64_t row = distinct; row < rows; row++) {
        memcpy(data + row * row_bytes, data + row % distinct * row_bytes, row_bytes);
    }
    ggml_backend_tensor_set(tensor, data, 0, rows * row_bytes);
    free(values);
    free(data);
}

// NULL if the device cannot multiply that type in that layout, or has too little memory.
struct matmul *kprof_matmul(ggml_backend_dev_t device, ggml_backend_buffer_type_t layout, const char *type,
                            int rows, int inputs, int outputs, int threads, ggml_threadpool_t pool) {
    struct ggml_init_params room = {4 * ggml_tensor_overhead() + ggml_graph_overhead(), NULL, true};
    struct matmul *m = calloc(1, sizeof *m);
    m->backend = ggml_backend_dev_init(device, NULL);
    m->weights_context = ggml_init(room);
    m->context = ggml_init(room);
    struct ggml_tensor *weights = ggml_new_tensor_2d(m->weights_context, type_named(type), inputs, outputs);
    struct ggml_tensor *input = ggml_new_tensor_2d(m->context, GGML_TYPE_F32, inputs, rows);
    struct ggml_tensor *output = ggml_mul_mat(m->context, weights, input);
    if (m->backend) {
        m->weights_buffer = ggml_backend_alloc_ctx_tensors_from_buft(m->weights_context, layout);
        m->buffer = ggml_backend_alloc_ctx_tensors(m->context, m->backend);
    }
    if (!m->weights_buffer || !m->buffer || !ggml_backend_dev_supports_op(device, output)) {
        kprof_matmul_free(m);
        return NULL;
    }
    fill(weights);
    fill(input);
    ggml_backend_set_n_threads_t set_threads = function_of(device, "ggml_backend_set_n_threads");
    void (*set_pool)(ggml_backend_t, ggml_threadpool_t) = function_of(device, "ggml_backend_cpu_set_threadpool");
    if (set_threads) set_threads(m->backend, threads);
    if (set_pool) set_pool(m->backend, pool);
    m->graph = ggml_new_graph(m->context);
    ggml_build_forward_expand(m->graph, output);
    return m;
}

int kprof_matmul_run(struct matmul *m) { return ggml_backend_graph_compute(m->backend, m->graph); }
