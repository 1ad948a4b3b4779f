/* Copyright (c) 2026, the ucx-ze maintainers. See file LICENSE for terms. */

#include "uct.h"

#include <algorithm>

Completion::Completion(int operations) : uct_completion_t()
{
    count = operations;
    func  = [](uct_completion_t *self) {
        auto *comp = static_cast<Completion *>(self);

        EXPECT_EQ(++comp->calls, 1U);
        if (comp->then) {
            comp->then();
        }
    };
}

uct_component_h find_component(const std::string &name)
{
    uct_component_h *components, found = nullptr;
    unsigned count;

    MUST(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; ++i) {
        uct_component_attr_t attr = {};

        attr.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
        MUST(uct_component_query(components[i], &attr));
        found = (name == attr.name) ? components[i] : found;
    }
    uct_release_component_list(components);
    MUST((found != nullptr) ? UCS_OK : UCS_ERR_NO_DEVICE);
    return found;
}

Remote::Remote(const Rank &rank, unsigned peer)
    : Remote{rank.receive<uint64_t>(peer), rank.receive_bytes(peer)}
{
}

Remote::Remote(uint64_t address, std::string packed)
    : address(address), packed(std::move(packed)),
      status(uct_rkey_unpack(component, this->packed.data(), &bundle)),
      is_unpacked(status == UCS_OK)
{
}

Remote::~Remote()
{
    release();
}

void Remote::release()
{
    if (is_unpacked) {
        EXPECT_EQ(uct_rkey_release(component, &bundle), UCS_OK);
    }
    is_unpacked = false;
}

Uct::Uct(const std::string &transport) : Uct(transport, nullptr)
{
}

Uct::Uct(const std::string &transport, ucs_status_t *open_status)
    : transport(transport)
{
    const char *name          = (transport == "ze_copy") ? "ze_cpy" : "ze_ipc";
    uct_component_h component = find_component(name);
    uct_iface_params_t params = {};
    uct_iface_config_t *iface_config;
    uct_md_config_t *md_config;

    /* The validation layer has nothing to see unless the driver runs. */
    if (getenv("ZE_ENABLE_VALIDATION_LAYER") != nullptr) {
        zeInit(0);
    }
    MUST(uct_md_config_read(component, nullptr, nullptr, &md_config));
    MUST(uct_md_open(component, name, md_config, &md));
    uct_config_release(md_config);
    MUST(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_SPINLOCK, &async));
    MUST(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &worker));

    params.field_mask      = UCT_IFACE_PARAM_FIELD_OPEN_MODE |
                             UCT_IFACE_PARAM_FIELD_DEVICE |
                             UCT_IFACE_PARAM_FIELD_ERR_HANDLER |
                             UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG;
    params.open_mode       = UCT_IFACE_OPEN_MODE_DEVICE;
    params.mode.device     = {transport.c_str(), name};
    params.err_handler_arg = this;
    params.err_handler     = [](void *arg, uct_ep_h, ucs_status_t status) {
        static_cast<Uct *>(arg)->failures.push_back(status);
        return UCS_OK;
    };
    MUST(uct_md_iface_config_read(md, transport.c_str(), nullptr, nullptr,
                                  &iface_config));
    ucs_status_t status =
            uct_iface_open(md, worker, &params, iface_config, &iface);
    uct_config_release(iface_config);

    if (open_status != nullptr) {
        *open_status = status;
        return;
    }
    MUST(status);
    uct_iface_progress_enable(iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

Uct::~Uct()
{
    std::for_each(eps.begin(), eps.end(), uct_ep_destroy);
    for (uct_mem_h memh : memhs) {
        uct_md_mem_dereg(md, memh);
    }
    if (iface != nullptr) {
        uct_iface_close(iface);
    }
    uct_worker_destroy(worker);
    ucs_async_context_destroy(async);
    uct_md_close(md);
}

ucs_status_t Uct::try_open(const std::string &transport)
{
    ucs_status_t status;
    Uct uct(transport, &status);

    return status;
}

std::string Uct::address() const
{
    uct_iface_attr_t attr;

    MUST(uct_iface_query(iface, &attr));
    MUST((attr.device_addr_len == device_address_length) ?
                 UCS_OK :
                 UCS_ERR_INVALID_ADDR);
    std::string bytes(attr.device_addr_len + attr.iface_addr_len, '\0');
    MUST(uct_iface_get_device_address(
            iface, reinterpret_cast<uct_device_addr_t *>(bytes.data())));
    MUST(uct_iface_get_address(iface, reinterpret_cast<uct_iface_addr_t *>(
                                              &bytes[attr.device_addr_len])));
    return bytes;
}

bool Uct::can_reach(const std::string &peer_address) const
{
    return uct_iface_is_reachable(
                   iface,
                   reinterpret_cast<const uct_device_addr_t *>(
                           peer_address.data()),
                   reinterpret_cast<const uct_iface_addr_t *>(
                           &peer_address[device_address_length])) != 0;
}

uct_ep_h Uct::connect(const std::string &peer_address)
{
    uct_ep_params_t params = {};

    MUST(can_reach(peer_address) ? UCS_OK : UCS_ERR_UNREACHABLE);
    params.field_mask = UCT_EP_PARAM_FIELD_IFACE | UCT_EP_PARAM_FIELD_DEV_ADDR |
                        UCT_EP_PARAM_FIELD_IFACE_ADDR;
    params.iface      = iface;
    params.dev_addr =
            reinterpret_cast<const uct_device_addr_t *>(peer_address.data());
    params.iface_addr = reinterpret_cast<const uct_iface_addr_t *>(
            &peer_address[device_address_length]);
    MUST(uct_ep_create(&params, &ep));
    eps.push_back(ep);
    return ep;
}

uct_ep_h Uct::connect(const Rank &rank, unsigned peer)
{
    return connect(rank.exchange(address(), peer));
}

void Uct::disconnect()
{
    eps.erase(std::find(eps.begin(), eps.end(), ep));
    uct_ep_destroy(ep);
    ep = nullptr;
}

uct_mem_h Uct::reg(const Region &region)
{
    uct_mem_h memh;

    MUST(uct_md_mem_reg(md, region.data, region.size, UCT_MD_MEM_ACCESS_RMA,
                        &memh));
    memhs.push_back(memh);
    return memh;
}

std::string Uct::pack(uct_mem_h memh, unsigned flags) const
{
    const uct_md_mkey_pack_params_t params = {UCT_MD_MKEY_PACK_FIELD_FLAGS,
                                              flags};
    uct_md_attr_t attr;

    MUST(uct_md_query(md, &attr));
    std::string packed(attr.rkey_packed_size, '\0');
    MUST(uct_md_mkey_pack_v2(md, memh, nullptr, SIZE_MAX, &params,
                             packed.data()));
    return packed;
}

uct_mem_h Uct::offer(const Rank &rank, const Region &region, unsigned flags)
{
    uct_mem_h memh = reg(region);

    rank.send(region.address());
    rank.send_bytes(pack(memh, flags));
    return memh;
}

ucs_status_t Uct::withdraw(uct_mem_h memh)
{
    uct_md_mem_dereg_params_t params = {};
    Completion comp;

    params.field_mask = UCT_MD_MEM_DEREG_FIELD_MEMH |
                        UCT_MD_MEM_DEREG_FIELD_FLAGS |
                        UCT_MD_MEM_DEREG_FIELD_COMPLETION;
    params.memh       = memh;
    params.flags      = UCT_MD_MEM_DEREG_FLAG_INVALIDATE;
    params.comp       = &comp;
    memhs.erase(std::find(memhs.begin(), memhs.end(), memh));
    MUST(uct_md_mem_dereg_v2(md, &params));
    EXPECT_EQ(comp.calls, 1U);
    return comp.status;
}

ucs_status_t Uct::put(void *local, size_t length, uint64_t remote,
                      uct_rkey_t rkey, uct_completion_t *comp) const
{
    uct_iov_t iov = {local, length, UCT_MEM_HANDLE_NULL, 0, 1};

    return uct_ep_put_zcopy(ep, &iov, 1, remote, rkey, comp);
}

ucs_status_t Uct::get(void *local, size_t length, uint64_t remote,
                      uct_rkey_t rkey, uct_completion_t *comp) const
{
    uct_iov_t iov = {local, length, UCT_MEM_HANDLE_NULL, 0, 1};

    return uct_ep_get_zcopy(ep, &iov, 1, remote, rkey, comp);
}

void Uct::get(const Region &local, const Remote &remote,
              const std::vector<Piece> &pieces, uct_completion_t *comp) const
{
    MUST(remote.status);
    for (const Piece &piece : pieces) {
        ASSERT_EQ(get(local.data + piece.offset, piece.length,
                      remote.address + piece.position, remote.bundle.rkey,
                      comp),
                  UCS_INPROGRESS);
    }
}

void Uct::put(const Region &local, const Remote &remote,
              const std::vector<Piece> &pieces) const
{
    MUST(remote.status);
    for (const Piece &piece : pieces) {
        ASSERT_EQ(put(local.data + piece.position, piece.length,
                      remote.address + piece.offset, remote.bundle.rkey),
                  UCS_INPROGRESS);
    }
}

testing::AssertionResult Uct::reads(const Region &local, const Remote &remote,
                                    uint64_t seed) const
{
    std::vector<Piece> whole = {{0, local.size, seed, 0}};

    get(local, remote, whole);
    MUST(flush());
    return local.holds(whole);
}

ucs_status_t Uct::flush() const
{
    Completion comp;
    ucs_status_t status = uct_ep_flush(ep, 0, &comp);

    return (status == UCS_INPROGRESS) ? wait(comp) : status;
}

ucs_status_t Uct::wait(const Completion &comp) const
{
    while (comp.calls == 0) {
        uct_worker_progress(worker);
    }
    return comp.status;
}

Initiator::Initiator(const Rank &rank, size_t size)
    : rank(rank), gpu(0), local(gpu, size, own_seed), uct("ze_ipc"),
      peer_address(rank.exchange(uct.address())), ep(uct.connect(peer_address)),
      memh(uct.reg(local)), remote(rank)
{
}

void Initiator::await_kernel()
{
    const unsigned long before = uct.counter("kernel_launches");
    const auto blocks          = scatter(8, 64, peer_seed);
    Buffer unpooled(gpu, 3 * MiB, own_seed);
    Region target(gpu, unpooled.data, KiB);

    await([&] {
        target.fill(own_seed);
        uct.get(target, remote, blocks);
        MUST(uct.flush());
        MUST(target.holds(blocks) ? UCS_OK : UCS_ERR_IO_ERROR);
        return uct.counter("kernel_launches") > before;
    });
}

Body reader_of(size_t size, const std::vector<uint64_t> &seeds)
{
    return [=](const Rank &rank) {
        Initiator self(rank, size);

        for (uint64_t seed : seeds) {
            rank.meet();
            EXPECT_TRUE(self.uct.reads(self.local, self.remote, seed));
            rank.meet();
        }
    };
}

void run_initiator(size_t size, const std::function<void(Initiator &)> &body,
                   const Environment &environment,
                   const std::vector<Piece> &written)
{
    auto initiate = [&](const Rank &rank) {
        Initiator initiator(rank, size);

        body(initiator);
        rank.meet();
    };
    auto serve = [&](const Rank &rank) {
        Gpu gpu(1);
        Buffer buffer(gpu, size, peer_seed);
        Uct uct("ze_ipc");

        uct.connect(rank);
        uct.offer(rank, buffer);
        rank.meet();
        EXPECT_TRUE(buffer.holds(written));
    };

    run_ranks({initiate, serve}, environment);
}
