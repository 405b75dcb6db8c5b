// SPDX-License-Identifier: GPL-2.0
/*
 * Inline functions and macros, made callable from Rust. This file is also bindgen's input.
 */

#include <linux/crc32.h>
#include <linux/delay.h>
#include <linux/if_vlan.h>
#include <linux/igmp.h>
#include <linux/inetdevice.h>
#include <linux/interrupt.h>
#include <linux/libnvdimm.h>
#include <linux/mmu_notifier.h>
#include <linux/netfilter.h>
#include <linux/netfilter_ipv4.h>
#include <linux/pid_namespace.h>
#include <linux/vmalloc.h>
#include <net/addrconf.h>
#include <net/ip.h>
#include <net/ip6_checksum.h>
#include <net/ip6_fib.h>
#include <net/ip_fib.h>
#include <net/netfilter/nf_conntrack.h>
#include <net/netns/generic.h>
#include <net/udp.h>
#include <net/udp_tunnel.h>
#include <net/xfrm.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_netlink.h>
#include <rdma/uverbs_ioctl.h>

#ifdef CONFIG_X86_64
#include <asm/fpu/api.h>
#endif

#include "compat/compat.h"
#include "uapi/softib.h"

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include "trace.h"

#if IS_BUILTIN(CONFIG_RDMA_RXE)
#error "softib replaces rdma_rxe, so that must not be built into the kernel"
#endif
#if !defined(CONFIG_INFINIBAND_USER_MEM) || !defined(CONFIG_NETFILTER)
#error "softib needs CONFIG_INFINIBAND_USER_ACCESS and CONFIG_NETFILTER"
#endif
#ifndef CONFIG_64BIT
#error "softib needs a 64-bit kernel, where every page has an address"
#endif

enum softib_constants {
	SOFTIB_GFP_SHARED = GFP_KERNEL_ACCOUNT | __GFP_ZERO | __GFP_NOWARN | __GFP_RETRY_MAYFAIL,
	SOFTIB_GFP_FRAGMENTS = GFP_ATOMIC | __GFP_COMP | __GFP_ZERO | __GFP_NOWARN | __GFP_NOMEMALLOC,
	SOFTIB_XA_FLAGS = XA_FLAGS_ALLOC | XA_FLAGS_LOCK_IRQ | XA_FLAGS_ACCOUNT,
	SOFTIB_XA_PRESENT = (__force unsigned int)XA_PRESENT,
	SOFTIB_HEADROOM = LL_MAX_HEADER,
	SOFTIB_IPPROTO_UDP = IPPROTO_UDP,
	SOFTIB_NFPROTO_IPV4 = NFPROTO_IPV4,
	SOFTIB_NFPROTO_IPV6 = NFPROTO_IPV6,
	SOFTIB_NF_LOCAL_IN = NF_INET_LOCAL_IN,
	SOFTIB_NF_DROP = NF_DROP,
	SOFTIB_NF_ACCEPT = NF_ACCEPT,
	SOFTIB_NF_STOLEN = NF_STOLEN,
	SOFTIB_NET_XMIT_DROP = NET_XMIT_DROP,
	SOFTIB_SK_MEM_RECV = SK_MEM_RECV,
	SOFTIB_LIST_HCAS = SOFTIB_IOCTL_LIST_HCAS,
	SOFTIB_WATCH_PORTS = SOFTIB_IOCTL_WATCH_PORTS,
	SOFTIB_SM_STATUS = SOFTIB_IOCTL_SM_STATUS,
	SOFTIB_SM_SWEEP = SOFTIB_IOCTL_SM_SWEEP,
	SOFTIB_LIST_QPS = SOFTIB_IOCTL_LIST_QPS,
	SOFTIB_CAPTURE = SOFTIB_IOCTL_CAPTURE,
	SOFTIB_INJECT = SOFTIB_IOCTL_INJECT,
	SOFTIB_PROGRESS = SOFTIB_IOCTL_PROGRESS,
	SOFTIB_STOP = SOFTIB_IOCTL_STOP,
	SOFTIB_LIST_PORTS = SOFTIB_IOCTL_LIST_PORTS,
	SOFTIB_LIST_DEPENDENCIES = SOFTIB_IOCTL_LIST_DEPENDENCIES,
	SOFTIB_CHECK = SOFTIB_IOCTL_CHECK,
	SOFTIB_LIST_FAILURES = SOFTIB_IOCTL_LIST_FAILURES,
};

/* Execution */
void softib_local_bh_disable(void) { local_bh_disable(); }
void softib_local_bh_enable(void) { local_bh_enable(); }
void softib_spin_lock_bh(spinlock_t *lock) { spin_lock_bh(lock); }
bool softib_spin_trylock_bh(spinlock_t *lock) { return spin_trylock_bh(lock); }
void softib_spin_unlock_bh(spinlock_t *lock) { spin_unlock_bh(lock); }
void softib_tasklet_schedule(struct tasklet_struct *t) { tasklet_schedule(t); }
bool softib_may_run_softirqs(void) { return !irqs_disabled() && !in_hardirq() && !(IS_ENABLED(CONFIG_PREEMPT_RT) && rcu_preempt_depth() && !softirq_count()); }
bool softib_in_program(void) { return in_task() && !(current->flags & PF_KTHREAD); }
void softib_udelay(unsigned long microseconds) { udelay(microseconds); }
unsigned int softib_next_allowed_cpu(void) { return cpumask_any_and_distribute(current->cpus_ptr, cpu_online_mask); }
bool softib_cpu_online(unsigned int cpu) { return cpu_online(cpu); }
bool softib_backlog_is_scheduled(unsigned int cpu) { return napi_is_scheduled(&per_cpu(softnet_data, cpu).backlog); }
unsigned int softib_softnet_processed(unsigned int cpu) { return READ_ONCE(per_cpu(softnet_data, cpu).processed); }
struct workqueue_struct *softib_alloc_workqueue(const char *name) { return alloc_workqueue("%s", WQ_UNBOUND, 0, name); }
void softib_allow_kernel_signal(int signal) { allow_kernel_signal(signal); }
void softib_disallow_signal(int signal) { disallow_signal(signal); }
int softib_notifier_from_errno(int error) { return notifier_from_errno(error); }
unsigned long softib_xa_lock_irqsave(struct xarray *xa) { unsigned long flags; xa_lock_irqsave(xa, flags); return flags; }
void softib_xa_unlock_irqrestore(struct xarray *xa, unsigned long flags) { xa_unlock_irqrestore(xa, flags); }
void softib_xa_init_bh(struct xarray *xa) { xa_init_flags(xa, XA_FLAGS_LOCK_BH | XA_FLAGS_ACCOUNT); }
void softib_xa_lock_bh(struct xarray *xa) { xa_lock_bh(xa); }
void softib_xa_unlock_bh(struct xarray *xa) { xa_unlock_bh(xa); }
int softib_xa_reserve_bh(struct xarray *xa, unsigned long index) { return xa_reserve_bh(xa, index, GFP_KERNEL_ACCOUNT | __GFP_NOWARN); }

/* Processes and tracing */
uid_t softib_current_euid(void) { return __kuid_val(current_euid()); }
unsigned int softib_task_tgid(struct task_struct *task) { return task_tgid_nr(task); }
struct task_struct *softib_task_parent(struct task_struct *task) { return rcu_dereference(task->real_parent); }
unsigned int softib_current_local_tgid(void) { return task_tgid_vnr(current); }
unsigned int softib_current_pid_namespace(void) { return task_active_pid_ns(current)->ns.inum; }
bool softib_in_initial_pid_namespace(void) { return task_is_in_init_pid_ns(current); }
void softib_current_name(char *name) { strscpy_pad(name, current->group_leader->comm, TASK_COMM_LEN); }
bool softib_is_administrator(void) { return ns_capable_noaudit(&init_user_ns, CAP_NET_ADMIN); }
bool softib_is_exiting(void) { return current->flags & PF_EXITING; }
void softib_trace_failure(const struct softib_failure *failure, const char *name) { trace_softib_failure(failure, name); }

#ifdef CONFIG_X86_64
/* Vector registers. Integer instructions need no FPU control word to be initialised. */
bool softib_clmul_usable(void) { return cpu_feature_enabled(X86_FEATURE_PCLMULQDQ) && irq_fpu_usable(); }
void softib_fpu_begin(void) { kernel_fpu_begin_mask(0); }
void softib_fpu_end(void) { kernel_fpu_end(); }
#endif

/* Memory. Rust cannot see into softib_copy(), so it cannot read shared memory a second time. */
void softib_copy(void *to, const void *from, size_t len) { memcpy(to, from, len); }
void softib_ordered_read(void *to, const void *from, size_t len) { smp_rmb(); memcpy(to, from, len); }
void softib_ordered_write(void *to, const void *from, size_t len) { smp_wmb(); memcpy(to, from, len); }
void softib_ordered_copy(void *to, const void *from, size_t len) { smp_rmb(); smp_wmb(); memcpy(to, from, len); }
void softib_ordered_move(void *to, const void *from, size_t len) { smp_rmb(); smp_wmb(); memmove(to, from, len); }
void *softib_vmap(struct page **pages, unsigned int count) { return vmap(pages, count, VM_MAP, PAGE_KERNEL); }
void softib_vunmap(const void *address) { vunmap(address); }
void *softib_page_address(const struct page *page) { return page_address(page); }
int softib_page_ref_count(const struct page *page) { return page_ref_count(page); }
void softib_get_page(struct page *page) { get_page(page); }
void softib_put_page(struct page *page) { put_page(page); }
void *softib_sg_virt(struct scatterlist *sg) { return sg_virt(sg); }
bool softib_virt_addr_valid(const void *address) { return virt_addr_valid(address); }
phys_addr_t softib_virt_to_phys(void *address) { return virt_to_phys(address); }
void softib_write_back(void *address, size_t len) { arch_wb_cache_pmem(address, len); pmem_wmb(); }
int softib_mmu_interval_insert(struct mmu_interval_notifier *n, struct mm_struct *mm, unsigned long start, unsigned long len, const struct mmu_interval_notifier_ops *ops) { return mmu_interval_notifier_insert(n, mm, start, len, ops); }
void softib_mmu_interval_remove(struct mmu_interval_notifier *n) { mmu_interval_notifier_remove(n); }
unsigned long softib_mmu_interval_read_begin(struct mmu_interval_notifier *n) { return mmu_interval_read_begin(n); }
void softib_mmu_interval_set_seq(struct mmu_interval_notifier *n, unsigned long seq) { mmu_interval_set_seq(n, seq); }
bool softib_mmu_interval_read_retry(struct mmu_interval_notifier *n, unsigned long seq) { return mmu_interval_read_retry(n, seq); }
unsigned long softib_user_address_limit(void) { return TASK_SIZE_MAX; }
void softib_cond_resched(void) { cond_resched(); }

/* Network devices and namespaces */
void softib_dev_hold(struct net_device *dev) { dev_hold(dev); }
void softib_dev_put(struct net_device *dev) { dev_put(dev); }
struct net *softib_dev_net_rcu(const struct net_device *dev) { return dev_net_rcu(dev); }
int softib_dev_ifindex(const struct net_device *dev) { return READ_ONCE(dev->ifindex); }
unsigned int softib_dev_mtu(const struct net_device *dev) { return READ_ONCE(dev->mtu); }
const char *softib_dev_name(const struct net_device *dev) { return dev->name; }
const unsigned char *softib_dev_mac(const struct net_device *dev) { return dev->addr_len >= ETH_ALEN ? dev->dev_addr : NULL; }
bool softib_dev_is_registered(const struct net_device *dev) { return READ_ONCE(dev->reg_state) == NETREG_REGISTERED; }
bool softib_netif_running(const struct net_device *dev) { return netif_running(dev); }
bool softib_netif_carrier_ok(const struct net_device *dev) { return netif_carrier_ok(dev); }
u16 softib_vlan_id(const struct net_device *dev) { return rdma_vlan_dev_vlan_id(dev); }
u8 softib_vlan_pcp(struct net_device *dev, u32 priority) { return is_vlan_dev(dev) ? vlan_dev_get_egress_qos_mask(dev, priority) >> VLAN_PRIO_SHIFT : priority; }
struct net_device *softib_notifier_netdev(const void *info) { return netdev_notifier_info_to_dev(info); }
struct net *softib_current_net(void) { return current->nsproxy->net_ns; }
struct net *softib_maybe_get_net(struct net *net) { return maybe_get_net(net); }
void softib_put_net(struct net *net) { put_net(net); }
void *softib_net_generic(const struct net *net, unsigned int id) { return net_generic(net, id); }
u64 softib_net_cookie(const struct net *net) { return net->net_cookie; }
int softib_vrf_index(const struct net_device *dev) { return l3mdev_master_ifindex_rcu(dev); }
struct in_device *softib_in_dev_get(const struct net_device *dev) { return in_dev_get(dev); }
void softib_in_dev_put(struct in_device *dev) { in_dev_put(dev); }
void softib_ip_mc_dec_group(struct in_device *dev, __be32 group) { ip_mc_dec_group(dev, group); }

/* Sockets */
struct sock *softib_socket_sk(const struct socket *sock) { return sock->sk; }
int softib_sock_set_v6only(struct sock *sk) { return ip6_sock_set_v6only(sk); }
void softib_sock_set_sndbuf(struct sock *sk, int bytes) { WRITE_ONCE(sk->sk_sndbuf, bytes); }
void softib_sock_clear_mc_loop(struct sock *sk) { inet_clear_bit(MC_LOOP, sk); }
int softib_sock_wmem(const struct sock *sk) { return sk_wmem_alloc_get(sk); }
void softib_sock_add_waiter(struct sock *sk, wait_queue_entry_t *entry, wait_queue_func_t wake) { init_waitqueue_func_entry(entry, wake); add_wait_queue(sk_sleep(sk), entry); }
void softib_sock_remove_waiter(struct sock *sk, wait_queue_entry_t *entry) { remove_wait_queue(sk_sleep(sk), entry); }
void softib_sock_set_encap(struct sock *sk, int (*receive)(struct sock *, struct sk_buff *), void *data) { rcu_assign_sk_user_data(sk, data); udp_sk(sk)->encap_type = 1; udp_sk(sk)->encap_rcv = receive; udp_set_no_check6_rx(sk, true); udp_tunnel_encap_enable(sk); }
int softib_sock_send_to(struct socket *sock, void *to, int to_len, const void *data, size_t len) { struct msghdr msg = { .msg_name = to, .msg_namelen = to_len, .msg_flags = MSG_DONTWAIT }; struct kvec vec = { (void *)data, len }; return kernel_sendmsg(sock, &msg, &vec, 1, len); }
int softib_sock_receive_from(struct socket *sock, void *from, void *data, size_t len) { struct msghdr msg = { .msg_name = from }; struct kvec vec = { data, len }; return kernel_recvmsg(sock, &msg, &vec, 1, len, MSG_DONTWAIT); }
void softib_sock_enable_gro(struct sock *sk) { udp_set_bit(GRO_ENABLED, sk); udp_tunnel_update_gro_lookup(sock_net(sk), sk, true); }
void softib_sock_hold_net(struct sock *sk) { sk_net_refcnt_upgrade(sk); }
void softib_sock_set_rcvbuf(struct sock *sk, int bytes) { sock_set_rcvbuf(sk, bytes); }
bool softib_wake_is_for_input(void *key) { return key_to_poll(key) & EPOLLIN; }
void *softib_sock_user_data(const struct sock *sk) { return rcu_dereference_sk_user_data(sk); }

/* IPv6, which may be left out of the kernel, or turned off with ipv6.disable=1 */
struct dst_entry *softib_ip6_lookup(struct net *net, struct flowi6 *flow) { return ipv6_mod_enabled() ? ip6_dst_lookup_flow(net, NULL, flow, NULL) : ERR_PTR(-EAFNOSUPPORT); }
struct net_device *softib_ip6_dev_find(struct net *net, const struct in6_addr *address, struct net_device *only) { return ipv6_mod_enabled() ? ipv6_dev_find(net, address, only) : NULL; }
int softib_ip6_join(struct net_device *dev, const struct in6_addr *group) { return ipv6_mod_enabled() ? ipv6_dev_mc_inc(dev, group) : -EAFNOSUPPORT; }
void softib_ip6_leave(struct net_device *dev, const struct in6_addr *group) { if (ipv6_mod_enabled()) ipv6_dev_mc_dec(dev, group); }

/* Routes */
bool softib_fib_has_route(struct net *net, struct flowi4 *flow) { struct fib_result result; return !fib_lookup(net, flow, &result, 0); }
bool softib_rt_is_local(struct dst_entry *dst) { return dst_rtable(dst)->rt_type == RTN_LOCAL; }
bool softib_rt6_is_local(struct dst_entry *dst) { return dst_rt6_info(dst)->rt6i_flags & RTF_LOCAL; }
struct net_device *softib_dst_dev(const struct dst_entry *dst) { return dst_dev_rcu(dst); }
unsigned int softib_dst_headroom(const struct dst_entry *dst) { return READ_ONCE(dst_dev_rcu(dst)->needed_headroom); }
void *softib_dst_neigh_lookup(const struct dst_entry *dst, const void *address) { return dst_neigh_lookup(dst, address); }
bool softib_neigh_is_valid_and_release(void *neighbour) { struct neighbour *n = neighbour; bool valid = READ_ONCE(n->nud_state) & NUD_VALID; neigh_release(n); return valid; }
bool softib_dst_is_current(struct dst_entry *dst, u32 cookie) { return dst_check(dst, cookie); }
u32 softib_rt6_cookie(struct dst_entry *dst) { return rt6_get_cookie(dst_rt6_info(dst)); }
void softib_skb_dst_set_clone(struct sk_buff *skb, struct dst_entry *dst) { skb_dst_set(skb, dst_clone(dst)); }

/* Socket buffers */
struct sk_buff *softib_alloc_skb(unsigned int size) { return alloc_skb(size, GFP_ATOMIC | __GFP_NOWARN); }
void softib_skb_start(struct sk_buff *skb, int transport) { skb_reserve(skb, SOFTIB_HEADROOM); skb_reset_network_header(skb); skb_set_transport_header(skb, transport); }
void softib_skb_put_data(struct sk_buff *skb, const void *data, unsigned int len) { __skb_put_data(skb, data, len); }
void softib_skb_add_frag(struct sk_buff *skb, int i, struct page *page, int offset, int len) { skb_add_rx_frag(skb, i, page, offset, len, len); }
__sum16 softib_udp4_pseudo_csum(unsigned int len, __be32 source, __be32 dest) { return ~udp_v4_check(len, source, dest, 0); }
__sum16 softib_udp6_pseudo_csum(unsigned int len, const struct in6_addr *source, const struct in6_addr *dest) { return ~udp_v6_check(len, source, dest, 0); }
struct skb_shared_info *softib_skb_shinfo(struct sk_buff *skb) { return skb_shinfo(skb); }
void *softib_skb_private_frag(const struct sk_buff *skb, unsigned int i, unsigned int *len) { const skb_frag_t *frag = &skb_shinfo(skb)->frags[i]; *len = skb_frag_size(frag); return skb_frags_readable(skb) && !skb_has_shared_frag(skb) ? skb_frag_address(frag) : NULL; }
struct sk_buff **softib_skb_next(struct sk_buff *skb) { return &skb->next; }
void softib_skb_queue_head_init(struct sk_buff_head *list) { __skb_queue_head_init(list); }
void softib_skb_queue_tail(struct sk_buff_head *list, struct sk_buff *skb) { __skb_queue_tail(list, skb); }
void softib_skb_queue_head(struct sk_buff_head *list, struct sk_buff *skb) { __skb_queue_head(list, skb); }
struct sk_buff *softib_skb_dequeue(struct sk_buff_head *list) { return __skb_dequeue(list); }
struct sk_buff *softib_skb_peek(const struct sk_buff_head *list) { return skb_peek(list); }
struct sk_buff *softib_skb_peek_next(struct sk_buff *skb, const struct sk_buff_head *list) { return skb_peek_next(skb, list); }
struct net_device *softib_skb_dev(const struct sk_buff *skb) { return skb->dev; }
struct net *softib_skb_dst_net(const struct sk_buff *skb) { return skb_dst_dev_net_rcu(skb); }
int softib_inet_sdif(const struct sk_buff *skb) { return inet_sdif(skb); }
int softib_inet6_sdif(const struct sk_buff *skb) { return inet6_sdif(skb); }
bool softib_skb_ct_is_unconfirmed(const struct sk_buff *skb) { return skb_nfct(skb) && !nf_ct_is_confirmed((struct nf_conn *)skb_nfct(skb)); }
unsigned int softib_skb_push_network_header(struct sk_buff *skb) { __skb_push(skb, -skb_network_offset(skb)); return skb_transport_offset(skb); }
#ifdef CONFIG_XPS
void softib_skb_set_sender_cpu(struct sk_buff *skb, unsigned int cpu) { skb->sender_cpu = cpu + 1; }
#else
void softib_skb_set_sender_cpu(struct sk_buff *skb, unsigned int cpu) { }
#endif
void softib_skb_set_priority(struct sk_buff *skb, u32 priority) { skb->priority = priority; }
void softib_skb_detach(struct sk_buff *skb) { skb_dst_drop(skb); skb_orphan(skb); nf_reset_ct(skb); secpath_reset(skb); }
void softib_kfree_skb(struct sk_buff *skb) { kfree_skb(skb); }
void softib_consume_skb(struct sk_buff *skb) { consume_skb(skb); }
bool softib_xfrm_allows(struct sk_buff *skb, unsigned short family) { return xfrm_policy_check(NULL, XFRM_POLICY_IN, skb, family); }

/* RDMA */
void softib_ib_device_hold(struct ib_device *dev) { get_device(&dev->dev); }
void softib_ib_device_release(struct ib_device *dev) { put_device(&dev->dev); }
bool softib_ib_device_try_get(struct ib_device *dev) { return ib_device_try_get(dev); }
struct ib_device *softib_sysfs_ib_device(struct device *dev) { return rdma_device_to_ibdev(dev); }
void softib_ib_mark_name_assigned_by_user(struct ib_device *dev) { ib_mark_name_assigned_by_user(dev); }
struct ib_udata *softib_driver_udata(struct uverbs_attr_bundle *attrs) { return attrs ? &attrs->driver_udata : NULL; }
struct ib_ucontext *softib_udata_context(struct ib_udata *udata) { return rdma_udata_to_uverbs_attr_bundle(udata)->context; }
int softib_respond_udata(struct ib_udata *udata, const void *from, size_t len) { return _ib_respond_udata(udata, from, len); }
struct ib_umem *softib_umem_get(struct ib_device *dev, unsigned long address, size_t size, int access) { return ib_umem_get_va(dev, address, size, access); }
size_t softib_umem_num_pages(struct ib_umem *umem) { return ib_umem_num_pages(umem); }
struct nlattr *softib_nla_nest_start(struct sk_buff *msg) { return nla_nest_start_noflag(msg, RDMA_NLDEV_ATTR_DRIVER); }
void softib_nla_nest_end(struct sk_buff *msg, struct nlattr *start) { nla_nest_end(msg, start); }
u16 softib_udp_source_port(u32 flow_label, u32 local_qp, u32 remote_qp) { return rdma_get_udp_sport(flow_label, local_qp, remote_qp); }
